"""Times transformers' SegGPT, the fastest public PyTorch code for this family of models."""

import importlib.util
import resource
from typing import Any

import psutil

from context_jax.benchmark.measure import Case, Measurement, fastest, peak_resident_bytes
from context_jax.config import ModelConfig, OptimizerConfig


def can_run(platform: str) -> bool:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return False
    import torch

    return platform == "cpu" or (platform == "gpu" and torch.cuda.is_available())


def modes(case: Case, platform: str) -> list[str]:
    """The ways to run at the precision of `case`. Training keeps float32 weights, as ours does."""
    ways = ["eager"]
    if case.model.dtype == "bfloat16":
        ways = ["autocast"] if case.task == "training" else ["eager", "autocast"]
    return [*ways, f"{ways[0]}, compiled"] if platform == "gpu" else ways


def build(cfg: ModelConfig, device: str) -> Any:
    import torch
    import transformers

    config = transformers.SegGptConfig.from_dict(
        {
            "hidden_size": cfg.width,
            "num_hidden_layers": cfg.depth,
            "num_attention_heads": cfg.heads,
            "mlp_dim": cfg.mlp_ratio * cfg.width,
            "image_size": [2 * cfg.size, cfg.size],
            "patch_size": cfg.patch,
            "pretrain_image_size": cfg.position_grid * cfg.patch,
            "decoder_hidden_size": cfg.decoder_width,
            "drop_path_rate": cfg.drop_path,
            "merge_index": cfg.fuse_after,
            "intermediate_hidden_state_indices": list(cfg.taps),
        }
    )
    with torch.device("meta"):  # Its own initialisation takes longer than the test.
        model: Any = transformers.SegGptForImageSegmentation(config)
    for name, parameter in model.to_empty(device=device).named_parameters():
        mean = float("norm" in name and name.endswith("weight"))
        torch.nn.init.uniform_(parameter, mean - 0.035, mean + 0.035)
    return model


def measure(case: Case, platform: str, mode: str) -> Measurement:
    import torch

    cfg, device = case.model, "cuda" if platform == "gpu" else "cpu"
    if device == "cpu":  # So that too large a case raises, and does not bring the machine down.
        room = psutil.virtual_memory().available + psutil.Process().memory_info().vms // 4
        resource.setrlimit(resource.RLIMIT_DATA, (room, room))
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # Float32 is to mean the same on both sides.
    model = build(cfg, device).train(case.task == "training")
    if "eager" in mode:
        model.to(getattr(torch, cfg.dtype))
    if "recomputing" in mode:
        model.activation_checkpointing_enable()
    if "compiled" in mode:  # Block by block, so that the one kind of block compiles once.
        for module in (*model.model.encoder.layers, model.decoder):
            module.compile()
    autocast = torch.autocast(device, torch.bfloat16, enabled="autocast" in mode)
    *panels, labels = torch.randn(4, case.batch, 3, cfg.size, cfg.size).to(device, model.dtype)

    if case.task == "inference":

        def run() -> None:
            with torch.inference_mode(), autocast:
                model(*panels).pred_masks.flatten()[0].item()

    else:
        hidden = torch.rand(case.batch, cfg.grid[0] * cfg.grid[1], device=device) < 0.85
        optimizer = torch.optim.AdamW(model.parameters(), OptimizerConfig.learning_rate, fused=True)

        def run() -> None:
            with autocast:
                loss = model(*panels, bool_masked_pos=hidden, labels=labels).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), OptimizerConfig.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

    seconds = fastest(run, case.seconds)
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else peak_resident_bytes()
    return Measurement(seconds, peak)
