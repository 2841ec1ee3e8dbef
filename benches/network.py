"""Hosts in network namespaces, joined by a router in this process that can delay and drop their packets."""

import fcntl
import os
import queue
import socket
import struct
import subprocess
import threading
import time

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
# Large packets keep the router out of the measurement.
MTU = 60_000


def shell(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)


class Network:
    def __init__(self, addresses: dict[str, str]) -> None:
        self.delay = 0.0
        self.cut_off: str | None = None
        self.hosts = {socket.inet_aton(address): host for host, address in addresses.items()}
        self.wires = {host: os.open("/dev/net/tun", os.O_RDWR) for host in addresses}
        self.in_flight: queue.Queue[tuple[float, int, bytes]] = queue.Queue()
        # `ip netns` keeps its names here.
        shell("mount -t tmpfs none /run")
        for host, address in addresses.items():
            fcntl.ioctl(self.wires[host], TUNSETIFF, struct.pack("16sH22x", b"wire", TUN_WITHOUT_HEADER))
            shell(
                f"ip netns add {host}",
                f"ip link set wire netns {host}",
                f"ip -n {host} address add {address}/24 dev wire",
                f"ip -n {host} link set wire mtu {MTU} up",
            )
            threading.Thread(target=self.receive, args=[host], daemon=True).start()
        threading.Thread(target=self.deliver, daemon=True).start()

    def receive(self, source: str) -> None:
        while packet := os.read(self.wires[source], MTU):
            target = self.hosts.get(packet[16:20])
            if target and self.cut_off not in (source, target):
                self.in_flight.put((time.monotonic() + self.delay, self.wires[target], packet))

    def deliver(self) -> None:
        while True:
            due, wire, packet = self.in_flight.get()
            time.sleep(max(0, due - time.monotonic()))
            os.write(wire, packet)
