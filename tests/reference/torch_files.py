"""Files as `torch.save` writes them."""

import shutil
from pathlib import Path

import safetensors.torch
import torch

FORMS = {"zip": {}, "older": {"_use_new_zipfile_serialization": False}}
FORMS["protocol4"] = {"pickle_protocol": 4}


def odd_tensors():
    torch.manual_seed(0)
    base = torch.randn(4, 6)
    found = torch.nn.Linear(3, 2).state_dict()  # with the metadata that a real one has
    found.update(
        whole=base,
        shared=base,
        transposed=base.T,
        strided=base[1::2, 1::3],
        permuted=base.view(2, 2, 6).permute(2, 0, 1),
        scalar=base[2, 3],
        empty=base[:0],
        half=base.half().T,
        brain=base.bfloat16()[1:, ::2],
        double=base.double(),
        parameter=torch.nn.Parameter(base * 2),
        positions=torch.arange(5).expand(1, -1),
    )
    found.update(marked=base * 3, marked_parameter=torch.nn.Parameter(base * 4))
    for tensor in (found["marked"], found["marked_parameter"]):  # as transformers and DeepSpeed do
        tensor._is_hf_initialized, tensor.ds_shape, tensor.kept_as = True, base.shape, torch.float16
    return found


def main(output, models=None):
    """The odd tensors in each form; or each of `models`, as a folder of that name."""
    if not models:
        for form, options in FORMS.items():
            torch.save(odd_tensors(), Path(output, f"{form}.bin"), **options)
        torch.load(Path(output, "zip.bin"), weights_only=True)
        torch.save(torch.nn.Linear(1, 1), Path(output, "module.bin"))
        torch.save({"model": odd_tensors(), "epoch": 3}, Path(output, "nested.bin"))
        torch.save({"wide": torch.zeros(1).expand(10**6, 10**6)}, Path(output, "expanded.bin"))
        return {name: [list(t.shape), t.flatten().tolist()] for name, t in odd_tensors().items()}
    for form, source in models.items():
        for path in shutil.copytree(Path(source), Path(output, form)).rglob("model.safetensors"):
            tensors = safetensors.torch.load_file(path)
            torch.save(tensors, path.with_name("pytorch_model.bin"), **FORMS[form])
            path.unlink()
    return None
