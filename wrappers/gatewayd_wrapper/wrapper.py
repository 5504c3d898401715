"""Holds one agent's process tree, and clears it when the agent is gone, or the daemon is and no other comes.

    python -I -S wrapper.py LEASE_ID CONTROL_FD STDIN_FD STDOUT_FD STDERR_FD

The daemon copies this file into its state directory, so it may import the standard library only. The last three are
copies of the daemon's ends of the agent's pipes, not used until no daemon will come. Orders and reports go over
the control socket, one a line (see `message`), and its closing means that the daemon is gone.

A wrapper outlives upgrades, of Python too. Any change to what is said after `started` needs a new `PROTOCOL`.
"""

import ctypes
import os
import resource
import select
import signal
import sys
import time

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_CHILD_SUBREAPER = 36
SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN = 424, 434
PROTOCOL = 2
FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
GREETING_SECONDS = 2
SOL_LOCAL, LOCAL_PEERPID = 0, 2  # macOS, <sys/un.h>


class Process:
    def __init__(self, pid: int, parent: int, group: int, session: int, start: int) -> None:
        self.pid, self.parent, self.group, self.session, self.start = pid, parent, group, session, start


def message(verb: str, *words: str | bytes | float) -> bytes:
    """Each word is in hex, so it may hold anything. Importing json would slow every start."""
    encoded = (os.fsencode(word if isinstance(word, bytes) else str(word)).hex() for word in words)
    return " ".join([verb, *encoded]).encode() + b"\n"


def read_message(line: bytes) -> tuple[str, list[bytes]]:
    verb, *words = line.decode().removesuffix("\n").split(" ")
    return verb, [bytes.fromhex(word) for word in words]


def wait_to_read(descriptors: list[int], seconds: float | None) -> list[int]:
    """Not `select`, which takes no descriptor above 1,023. Ours have the numbers that they had in the daemon."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(None if seconds is None else min(max(seconds, 0), 60) * 1000)]


def read_process(pid: int) -> Process | None:
    """Linux only. None for a process that has ended. `start` is in ticks since boot, so no clock change moves it."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(2048).rpartition(b")")[2].split()
    except FileNotFoundError, ProcessLookupError, PermissionError:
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
    except ProcessLookupError, PermissionError:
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


def parent_and_command(pid: int) -> tuple[int, bytes]:
    """Raises OSError or ValueError if it has ended."""
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as stat, open(f"/proc/{pid}/cmdline", "rb") as command:
            return int(stat.read().rpartition(b")")[2].split()[1]), command.read()
    import subprocess

    shown = subprocess.run(["/bin/ps", "-wwo", "ppid=,command=", "-p", str(pid)], capture_output=True, check=False)
    parent, words = shown.stdout.split(None, 1)
    return int(parent), words


def is_in_an_agents_tree(pid: int) -> bool:
    """All the wrappers of a state directory run this same file. Raises if the process itself has ended."""
    script, (parent, _) = os.fsencode(sys.argv[0]), parent_and_command(pid)
    while parent > 1:
        try:
            parent, command = parent_and_command(parent)
        except OSError, ValueError:
            return False  # hidden from this user, so neither a wrapper nor below one
        if script in command:
            return True
    return False


def holds_the_lock(descriptor: int, lock_path: bytes) -> bool:
    """`flock` belongs to the open file, so it succeeds on the holder's descriptor and fails on any other."""
    import fcntl

    if not os.path.samestat(os.fstat(descriptor), os.stat(lock_path)):
        return False
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True


class Keeping:
    """The wait for a next daemon, and the hand-over to it."""

    def __init__(self, pipes: list[int]) -> None:
        import socket

        self.pipes = pipes
        self.seconds = 0.0
        self.lock_path = self.spool = self.note = b""
        self.deadline: float | None = None  # a daemon that takes the pipes and dies again does not move it
        self.address = os.path.join(os.path.dirname(sys.argv[0]), f"{sys.argv[1]}.sock")
        self.listener = socket.socket(socket.AF_UNIX)
        os.chdir(os.path.dirname(self.address))  # the whole path may be too long for a socket address
        self.listener.bind(os.path.basename(self.address))
        os.chdir("/")
        os.chmod(self.address, 0o600)
        self.listener.listen()

    def renew(self, seconds: bytes, lock_path: bytes, spool: bytes, note: bytes) -> None:
        self.seconds, self.deadline = float(seconds), None
        self.lock_path, self.spool, self.note = lock_path, spool, note

    def seconds_left(self) -> float:
        self.deadline = self.deadline or time.monotonic() + self.seconds
        return self.deadline - time.monotonic()

    def hand_over(self) -> int | None:
        """To whoever is connecting, if that is this directory's daemon. Return the new control socket."""
        import socket

        shown: list[int] = []
        try:
            with self.listener.accept()[0] as peer:
                if sys.platform == "linux":
                    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                    pid = int.from_bytes(credentials[:4], sys.byteorder)
                else:
                    pid = peer.getsockopt(SOL_LOCAL, LOCAL_PEERPID)
                if is_in_an_agents_tree(pid):
                    return None
                peer.settimeout(min(GREETING_SECONDS, max(self.seconds_left(), 0.01)))
                peer.sendall(b"\n")  # a lock that was sent to a wrapper that does not read would stay held
                greeting, shown, _, _ = socket.recv_fds(peer, 64, 1)
                if greeting != message("adopt", PROTOCOL) or not shown or not holds_the_lock(shown[0], self.lock_path):
                    return None
                os.close(shown.pop())  # first, or the lock would outlive a daemon that dies now
                socket.send_fds(peer, [b"\n"], self.pipes)
                peer.sendall(message("note", self.note))
                peer.setblocking(True)
                return peer.detach()
        except OSError, ValueError:
            return None
        finally:
            for descriptor in shown:
                os.close(descriptor)

    def save_last_output(self) -> None:
        """No daemon has come, and the pipe may hold the end of a turn. The next one finds it in the spool."""
        try:
            last = max(filter(bytes.isdigit, os.listdir(self.spool)), key=int)
            os.set_blocking(self.pipes[1], False)
            with open(os.path.join(self.spool, last), "ab") as segment:
                segment.write(os.read(self.pipes[1], 1 << 20))
        except OSError, ValueError:
            pass

    def close(self) -> None:
        self.listener.close()
        try:  # noqa: SIM105
            os.unlink(self.address)
        except OSError:
            pass


class Wrapper:
    def __init__(self, control: int, pipes: list[int]) -> None:
        self.control: int | None = control
        self.pipes = pipes
        self.keeping: Keeping | None = None
        self.unread = b""
        self.agent = 0
        self.agent_running = False
        self.grace = 0.0
        self.env: dict[bytes, bytes] = {}
        self.limits: dict[str, int] = {}
        self.spared: dict[int, int] = {}  # pid -> start
        self.wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        while not self.agent or self.agent_running:
            if self.control is not None:
                ready = wait_to_read([self.control, self.wakeup], None)
                if self.control in ready and not self.obey(self.control):
                    os.close(self.control)
                    self.control, self.unread = None, b""
            elif self.keeping and (seconds := self.keeping.seconds_left()) > 0:
                ready = wait_to_read([self.keeping.listener.fileno(), self.wakeup], seconds)
                if self.keeping.listener.fileno() in ready:
                    self.control = self.keeping.hand_over()
            else:
                return
            if self.wakeup in ready:
                os.read(self.wakeup, 4096)
                self.collect_children()

    def obey(self, control: int) -> bool:
        """Carry out the orders that have arrived; False once there will be no more."""
        try:
            data = os.read(control, 1 << 20)
        except ConnectionError:
            return False
        *lines, self.unread = (self.unread + data).split(b"\n")
        for verb, words in map(read_message, lines):
            if verb == "spare":
                self.spared[int(words[0])] = int(words[1])
            elif verb == "keep":
                self.keep(*words)
            elif verb == "let-go":
                self.let_go()
            elif verb == "settings":
                self.take_settings(*words)
            elif verb == "environment":
                self.env = dict(zip(words[::2], words[1::2], strict=True))
            elif not self.start(float(words[0]), words[1], words[2], words[3:]):
                return False
        return bool(data)

    def keep(self, *terms: bytes) -> None:
        try:
            self.keeping = self.keeping or Keeping(self.pipes)
        except OSError:  # no daemon could find us, so there is none to wait for
            return
        self.keeping.renew(*terms)

    def let_go(self) -> None:
        """Agents save their session at the end of their stdin, which cannot come while we hold it open."""
        if self.keeping:
            self.keeping.close()
        self.keeping = None
        while self.pipes:
            os.close(self.pipes.pop())

    def take_settings(self, umask: bytes, nice: bytes, *limits: bytes) -> None:
        """The client's, for the agent to inherit. An empty word stands for none."""
        self.limits = {name.decode(): int(value) for name, value in zip(limits[::2], limits[1::2], strict=True)}
        if umask:
            os.umask(int(umask))
        if nice:
            try:  # noqa: SIM105 - only root may go below the daemon's
                os.setpriority(os.PRIO_PROCESS, 0, int(nice))
            except OSError:
                pass

    def start(self, grace: float, cwd: bytes, program: bytes, argv: list[bytes]) -> bool:
        self.grace = grace
        for number in FORWARDED:
            signal.signal(number, self.forward)
        own_limits = set_soft_limits(self.limits)
        try:
            os.chdir(cwd)
            # Python ignores these two, and an ignored signal would stay ignored in the agent.
            restored = (signal.SIGPIPE, signal.SIGXFSZ)
            self.agent = os.posix_spawn(program, argv, self.env, setpgroup=0, setsigdef=restored)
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
        try:
            if self.control is not None:
                os.write(self.control, message(event, number))
        except OSError:  # not `suppress`, as importing contextlib would slow every start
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
            if wait_to_read([self.wakeup], remaining if remaining > 0 else 0.1):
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
        except AttributeError, OSError, OverflowError, ValueError:
            continue
    return before


def become_subreaper() -> None:
    """Orphans anywhere below become our children, however they detach."""
    if LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER) failed")


def main() -> None:
    control, *pipes = map(int, sys.argv[2:])
    for descriptor in (control, *pipes):
        os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        become_subreaper()
    wrapper = Wrapper(control, pipes)
    try:
        wrapper.run()
        if wrapper.keeping and wrapper.control is None:
            wrapper.keeping.save_last_output()
    finally:
        wrapper.let_go()
        if wrapper.agent:
            wrapper.clear_tree()


if __name__ == "__main__":
    main()
