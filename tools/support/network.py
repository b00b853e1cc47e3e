"""Separate hosts on one Linux machine, joined by a slow and lossy network that leads nowhere else.

Each host is a network namespace with a TUN device. A router in this process passes IP packets between the devices, and
so can delay, drop and filter them on kernels without netem or a firewall.
"""

import contextlib
import ctypes
import fcntl
import os
import random
import select
import socket
import struct
import subprocess
import threading
import time
from base64 import b64encode
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLONE_NEWNET, TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x40000000, 0x400454CA, 0x0001, 0x1000
TCP, SYN, ACK = 6, 0x02, 0x10
# Jumbo frames, so that the router has a sixth as many packets to pass.
MTU = 9000


class Host:
    """A thread that lives in the namespace. What it calls, and any process or thread that this starts, is there too."""

    def __init__(self, address):
        self.address, self._thread = address, ThreadPoolExecutor(1)
        self.device = self.call(self._enter_namespace)

    def call(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def close(self):
        os.close(self.device)
        self._thread.shutdown()

    def _enter_namespace(self):
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"wan", IFF_TUN | IFF_NO_PI))
        steps = f"link set lo up\naddress add {self.address}/24 dev wan\nlink set wan mtu {MTU} up\n"
        subprocess.run(["ip", "-batch", "-"], input=steps, text=True, check=True)
        return device


class Network(contextlib.AbstractContextManager):
    """Lets a host open only the connections in `allowed`, as pairs of names. Those in `cut_off` get no packet."""

    def __init__(self, names, *, round_trip=0.1, loss=0.01):
        # These addresses are reserved for documentation.
        self.hosts = {name: Host(f"192.0.2.{number}") for number, name in enumerate(names, 1)}
        self.allowed, self.cut_off = set(), set()
        self.passed = self.lost = 0
        self._delay, self._loss, self._random = round_trip / 2, loss, random.Random(0)
        self._names = {socket.inet_aton(host.address): name for name, host in self.hosts.items()}
        self._closed, self._router = threading.Event(), threading.Thread(target=self._route, daemon=True)
        self._router.start()

    def __exit__(self, *failure):
        self._closed.set()
        self._router.join()
        for host in self.hosts.values():
            host.close()

    @contextlib.contextmanager
    def partition(self, *names):
        self.cut_off.update(names)
        try:
            yield
        finally:
            self.cut_off.difference_update(names)

    def _route(self):
        devices, on_the_way = [host.device for host in self.hosts.values()], deque()
        while not self._closed.is_set():
            wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else 0.5
            for device in select.select(devices, [], [], wait)[0]:
                if target := self._target_of(packet := os.read(device, MTU)):
                    on_the_way.append((time.monotonic() + self._delay, target.device, packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                os.write(*on_the_way.popleft()[1:])

    def _target_of(self, packet):
        """None if the packet is dropped."""
        if packet[0] >> 4 != 4 or packet[9] != TCP:
            return None
        source, target = self._names.get(packet[12:16]), self._names.get(packet[16:20])
        header_bytes = (packet[0] & 15) * 4
        opens = packet[header_bytes + 13] & (SYN | ACK) == SYN
        if not target or self.cut_off & {source, target} or (opens and (source, target) not in self.allowed):
            return None
        if self._random.random() < self._loss:
            self.lost += 1
            return None
        self.passed += 1
        return self.hosts[target]


class WebProxy(ThreadingHTTPServer):
    """As a hospital's: it asks for a password, and opens tunnels to one address alone."""

    def __init__(self, host, target, login="hospital:secret"):
        super().__init__((host, 3128), _Tunnel)
        self.url, self.target, self.tunnels = f"http://{login}@{host}:3128", target, 0
        self.credentials = f"Basic {b64encode(login.encode()).decode()}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self):
        """Without looking up its own name, since there is no name server."""
        self.socket.bind(self.server_address)


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != self.server.credentials:
            return self.send_error(407)
        if self.path != self.server.target:
            return self.send_error(403)
        host, _, port = self.path.rpartition(":")
        with contextlib.suppress(OSError), socket.create_connection((host, int(port)), timeout=60) as far:
            self.server.tunnels += 1
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := (end := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[end].sendall(data)
        return None

    def log_message(self, *words):
        pass
