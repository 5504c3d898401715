"""Holds one agent's process tree, and clears it when the agent or the daemon is gone.

    python -I -S wrapper.py LEASE_ID CONTROL_FD

The daemon copies this file into its state directory, so it may import the standard library only. Orders arrive on
the control socket, one a line (see `order`), and reports go back as `started PID`, `failed ERRNO` or `exited STATUS`.
The socket closing means that the daemon is gone.
"""

import ctypes
import marshal
import os
import resource
import select
import signal
import sys
import time

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_CHILD_SUBREAPER = 36
SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN = 424, 434
FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Process:
    def __init__(self, pid: int, parent: int, group: int, session: int, start: int) -> None:
        self.pid, self.parent, self.group, self.session, self.start = pid, parent, group, session, start


def order(*fields: "str | float | list[str] | dict[str, str] | dict[str, int] | None") -> bytes:
    """Both ends run the same interpreter, and marshal costs nothing to import."""
    return marshal.dumps(fields).hex().encode() + b"\n"


def read_process(pid: int) -> Process | None:
    """Linux only. None for a process that has ended. `start` is in ticks since boot, so no clock change moves it."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(2048).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):  # a zombie leader may still have live threads
        return None
    return Process(pid, int(fields[1]), int(fields[2]), int(fields[3]), int(fields[19]))


def send_signal(pid: int, start: int, number: int) -> None:
    """Pin first and check second, or the pid could be reused in between. Linux only.

    Not `os.pidfd_open`, which conda's and other portable builds of Python lack. Where the kernel or a sandbox
    refuses the pin, only the check is left.
    """
    pin = _syscall(SYS_PIDFD_OPEN, pid, 0)
    try:
        if (process := read_process(pid)) and process.start == start:
            if pin >= 0:
                _syscall(SYS_PIDFD_SEND_SIGNAL, pin, number, 0, 0)
            else:
                os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass
    finally:
        if pin >= 0:
            os.close(pin)


def _syscall(*arguments: int) -> int:
    return int(LIBC.syscall(*map(ctypes.c_long, arguments)))


def all_processes() -> list[Process]:
    if sys.platform == "linux":
        return [process for name in os.listdir("/proc") if name.isdigit() and (process := read_process(int(name)))]
    import subprocess

    with subprocess.Popen(["/bin/ps", "-axo", "pid=,ppid=,pgid=,state="], stdout=subprocess.PIPE) as ps:
        rows = [line.split() for line in ps.communicate()[0].splitlines()]
    live = [(int(pid), int(parent), int(group)) for pid, parent, group, state in rows if not state.startswith(b"Z")]
    return [Process(pid, parent, group, 0, 0) for pid, parent, group in live if pid != ps.pid]


class Wrapper:
    def __init__(self, control: int) -> None:
        self.control = control
        self.unread = b""
        self.agent = 0
        self.agent_running = False
        self.grace = 0.0
        self.limits: dict[str, int] = {}
        self.spared: dict[int, int] = {}  # pid -> start
        self.wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        while not self.agent or self.agent_running:
            ready = select.select([self.control, self.wakeup], [], [])[0]
            if self.control in ready and not self.obey():
                break
            if self.wakeup in ready:
                os.read(self.wakeup, 4096)
                self.collect_children()

    def obey(self) -> bool:
        """Carry out the orders that have arrived; False once there will be no more."""
        try:
            data = os.read(self.control, 1 << 20)
        except ConnectionError:
            return False
        *lines, self.unread = (self.unread + data).split(b"\n")
        for line in lines:
            verb, *arguments = marshal.loads(bytes.fromhex(line.decode()))
            if verb == "spare":
                self.spared[arguments[0]] = arguments[1]
            elif verb == "settings":
                self.take_settings(*arguments)
            elif not self.start(*arguments):
                return False
        return bool(data)

    def take_settings(self, umask: int | None, nice: int | None, limits: dict[str, int]) -> None:
        """The client's, for the agent to inherit."""
        self.limits = limits
        if umask is not None:
            os.umask(umask)
        if nice is not None:
            try:  # noqa: SIM105 - only root may go below the daemon's
                os.setpriority(os.PRIO_PROCESS, 0, nice)
            except OSError:
                pass

    def start(self, program: str, argv: list[str], env: dict[str, str], cwd: str, grace: float) -> bool:
        self.grace = grace
        for number in FORWARDED:
            signal.signal(number, self.forward)
        own_limits = set_soft_limits(self.limits)
        try:
            os.chdir(cwd)
            # Python ignores these two, and an ignored signal would stay ignored in the agent.
            self.agent = os.posix_spawn(program, argv, env, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
        except OSError as error:
            self.report("failed", error.errno or 0)
            return False
        finally:
            set_soft_limits(own_limits)  # a limit that suits the agent must not stop its tree from being cleared
        self.agent_running = True
        os.chdir("/")
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):  # or the agent's pipes would never reach their end
            os.dup2(nowhere, descriptor)
        self.report("started", self.agent)
        return True

    def forward(self, number: int, _: object) -> None:
        if self.agent_running:  # not yet waited for, so the pid is still the agent's
            os.kill(self.agent, number)

    def report(self, event: str, number: int) -> None:
        try:  # noqa: SIM105 - importing contextlib would slow every start
            os.write(self.control, f"{event} {number}\n".encode())
        except OSError:
            pass

    def collect_children(self) -> bool:
        """Wait for those that have ended; return whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.agent and self.agent_running:
                    self.agent_running = False
                    self.report("exited", os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return False
        return True

    def tree(self) -> list[Process]:
        """Our descendants, children before their parents."""
        children: dict[int, list[Process]] = {}
        processes = all_processes()
        for process in processes:
            if process.start and self.spared.get(process.pid, process.start) != process.start:
                del self.spared[process.pid]  # the pid has been reused
        for process in processes:
            # With no subreaper, orphans go to init and only their group tells.
            orphan = sys.platform != "linux" and process.parent == 1 and process.group == self.agent
            if process.pid not in self.spared and process.group not in self.spared:
                children.setdefault(os.getpid() if orphan else process.parent, []).append(process)
        found = children.pop(os.getpid(), [])
        for process in found:
            found.extend(children.pop(process.pid, []))
        return found[::-1]

    def clear_tree(self) -> None:
        deadline = time.monotonic() + self.grace
        warned: set[tuple[int, int]] = set()
        while self.collect_children() or sys.platform != "linux":
            members = self.tree()
            # A scan can miss a process that is forking, so where it can, only "no children" ends the loop.
            if not members and (self.spared or sys.platform != "linux"):
                return
            remaining = deadline - time.monotonic()
            for process in members:
                if remaining <= 0:
                    self.signal(process, signal.SIGKILL)
                elif (process.pid, process.start) not in warned:
                    warned.add((process.pid, process.start))
                    self.signal(process, signal.SIGTERM)
                    self.signal(process, signal.SIGCONT)
            if select.select([self.wakeup], [], [], remaining if remaining > 0 else 0.1)[0]:
                os.read(self.wakeup, 4096)

    @staticmethod
    def signal(process: Process, number: int) -> None:
        if sys.platform == "linux":
            send_signal(process.pid, process.start, number)
            return
        try:  # noqa: SIM105
            os.kill(process.pid, number)
        except OSError:
            pass


def set_soft_limits(limits: dict[str, int]) -> dict[str, int]:
    """As near as the hard limits allow. Return what they were."""
    before = {}
    for name, wanted in limits.items():
        try:
            before[name], hard = resource.getrlimit(getattr(resource, name))
            fits = hard == resource.RLIM_INFINITY or 0 <= wanted <= hard
            resource.setrlimit(getattr(resource, name), (wanted if fits else hard, hard))
        except (AttributeError, OSError, OverflowError, ValueError):
            continue
    return before


def become_subreaper() -> None:
    """Orphans anywhere below become our children, however they detach."""
    if LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER) failed")


def main() -> None:
    control = int(sys.argv[2])
    os.set_inheritable(control, False)
    if sys.platform == "linux":
        become_subreaper()
    wrapper = Wrapper(control)
    try:
        wrapper.run()
    finally:
        if wrapper.agent:
            wrapper.clear_tree()


if __name__ == "__main__":
    main()
