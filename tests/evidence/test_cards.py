"""What a card's name tells."""

import pytest

from gapscope.evidence.cards import pcie_generation

NAMES = {
    3: "Quadro RTX 5000, Quadro RTX 4000, Quadro P5000, NVIDIA GeForce RTX 2080 Ti, NVIDIA TITAN RTX, "
    "Tesla V100-SXM2-16GB, Tesla T4, GeForce GTX 1080 Ti, NVIDIA T1000 8GB",
    4: "NVIDIA RTX 5000 Ada Generation, NVIDIA RTX 4000 SFF Ada Generation, NVIDIA RTX A5000, NVIDIA A10G, "
    "NVIDIA GeForce RTX 4090 D, rtx3080ti, NVIDIA A100-PCIE-40GB, NVIDIA L40S",
    5: "NVIDIA GeForce RTX 5070 Ti, NVIDIA RTX PRO 4000 Blackwell, NVIDIA H100 80GB HBM3, NVIDIA H20-3e, "
    "NVIDIA GH200 480GB, NVIDIA B200",
    None: "RTX 5000, Quadro 4000, NVIDIA Graphics Device, NVIDIA GeForce RTX 6090, ",
}


@pytest.mark.parametrize("generation", NAMES)
def test_pcie_generation_by_name(generation):
    names = NAMES[generation].split(", ")
    assert {name: pcie_generation(name) for name in names} == dict.fromkeys(names, generation)
