"""Where networks run, and in which precision."""

import torch

from hepatree.errors import InputError


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA where there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    known += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in known:
        raise InputError(f"this machine has no device {name!r}. It has: {', '.join(known)}")
    # Each thread has its own current GPU, so "cuda" alone would send worker threads to the first.
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # oneDNN also says yes to plain AVX-512, where it emulates, but only it knows of ONEDNN_MAX_CPU_ISA.
        native = (
            torch.backends.mkldnn.is_available()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
            and torch.cpu._is_avx512_bf16_supported()
        )
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=fastest_dtype(device) == torch.bfloat16)
