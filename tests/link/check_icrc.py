"""Checks every ICRC in a capture with scapy. Usage: check_icrc.py FILE standard|extended"""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import rdpcap

DATA_FRAME = 0xE0

path, mode = sys.argv[1:]
packets = [packet[IP] for packet in rdpcap(path)]
assert len(packets) > 200, f"only {len(packets)} packets"
for number, packet in enumerate(packets, 1):
    sent = bytes(packet)[:packet.len][-4:]
    assert packet[BTH].compute_icrc(None) == sent, f"packet {number} has a wrong ICRC"

opcodes = {packet[BTH].opcode for packet in packets}
assert (DATA_FRAME in opcodes) == (mode == "extended"), f"opcodes in {mode} mode: {opcodes}"
print(f"{len(packets)} packets, {len({packet.id for packet in packets})} identifications")
