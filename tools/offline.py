"""Usage: python tools/offline.py COMMAND...

Runs a command on Linux with loopback as its only network, and ends whatever it leaves running. Ray asks cloud metadata
addresses about its host at every start, and has no switch for that.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS
UP = 1


def run_as_init(command: list[str]) -> int:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sh", b"lo", UP).ljust(40, b"\0"))
    child = subprocess.Popen(command)
    # Orphans become children of process 1, and linger as zombies unless it collects them.
    while (ended := os.wait())[0] != child.pid:
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if os.getpid() == 1:
        sys.exit(run_as_init(sys.argv[1:]))
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0",
        FLWR_DISABLE_UPDATE_CHECK="1",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    os.execvp(NAMESPACES[0], [*NAMESPACES, sys.executable, *sys.argv])
