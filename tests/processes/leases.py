"""Reading leases through `leases.list`."""

from tests.support.waiting import until


async def leases(client, **wanted):
    listed = (await client.call("leases.list"))["leases"]
    return [lease for lease in listed if all(lease.get(name) == value for name, value in wanted.items())]


async def the_lease(client, **wanted):
    """Waits for a lease with these fields, which must be the only one."""
    [lease] = await until(lambda: leases(client, **wanted))
    return lease
