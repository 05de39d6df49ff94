"""The head's rollout in PyTorch, on transformers' decoder layer.

gradients CHECKPOINT JOB.json OUT.safetensors   gradients under GGUF's names
speed CONFIG.json VOCABULARY LOSS               tokens a second on the GPU, in BF16
"""

import copy
import glob
import json
import sys
import time

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from transformers import DynamicCache
from transformers.models.qwen3_5 import modeling_qwen3_5 as dense
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe as moe

GGUF_NAMES = {
    "fc": "nextn.eh_proj",
    "pre_fc_norm_embedding": "nextn.enorm",
    "pre_fc_norm_hidden": "nextn.hnorm",
    "norm": "nextn.shared_head_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "self_attn.o_proj": "attn_output",
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.experts.down_proj": "ffn_down_exps",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"self_attn.{x}_norm": f"attn_{x}_norm" for x in "qk"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
    **{f"mlp.shared_expert.{x}_proj": f"ffn_{x}_shexp" for x in ("gate", "up", "down")},
}


def classes(config_path):
    with open(config_path) as file:
        fields = json.load(file)["text_config"]
    module, prefix = (moe, "Qwen3_5Moe") if "num_experts" in fields else (dense, "Qwen3_5")

    def find(name):
        return getattr(module, prefix + name)

    config = find("TextConfig")(**fields)
    config._attn_implementation = "sdpa"
    return config, find


class Head(torch.nn.Module):
    def __init__(self, config, find):
        super().__init__()
        config = copy.deepcopy(config)
        config.layer_types, config.num_hidden_layers = ["full_attention"], 1
        width = config.hidden_size
        self.fc = torch.nn.Linear(2 * width, width, bias=False)
        for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            setattr(self, name, find("RMSNorm")(width, eps=config.rms_norm_eps))
        self.layers = torch.nn.ModuleList([find("DecoderLayer")(config, 0)])
        self.rotary = find("TextRotaryEmbedding")(config)

    def forward(self, embeddings, hidden, depth, after_norm):
        """Yields each pass's output. Row i of pass d continues the chain from row i."""
        batch, rows, _ = hidden.shape
        cache, device = DynamicCache(), hidden.device
        own = torch.eye(rows, dtype=torch.bool, device=device)
        for d in range(depth):
            both = [self.pre_fc_norm_embedding(embeddings[:, d + 1 : d + 1 + rows]), self.pre_fc_norm_hidden(hidden)]
            x = self.fc(torch.cat(both, -1))
            positions = torch.arange(d, d + rows, device=device).expand(3, batch, rows)
            mask = torch.cat([torch.ones_like(own).tril()] + [own] * d, -1)[None, None]
            x = self.layers[0](x, self.rotary(x, positions), attention_mask=mask, past_key_values=cache)
            output = self.norm(x)
            yield output
            hidden = output if after_norm else x


def summed_loss(head, embed, output, tokens, prompt, raw, normed, job):
    """tokens is [batch, length]. Returns the loss and its number of terms."""
    depth, rows, after_norm = job["depth"], tokens.shape[1] - 2, job["hidden"] == "after-norm"
    embeddings = embed[F.pad(tokens, (0, depth))]
    if job["loss"] == "distill":
        teacher = F.softmax((normed[:, prompt:-1] @ output.T).float() / job["temperature"], -1)
    loss, count = 0, 0
    for d, states in enumerate(head(embeddings, (normed if after_norm else raw)[:, :rows], depth, after_norm)):
        logits = (states[:, prompt - 1 : rows - d] @ output.T).flatten(0, 1)
        target = teacher[:, d:] if job["loss"] == "distill" else tokens[:, prompt + 1 + d :]
        loss = loss + F.cross_entropy(logits, target.flatten(0, 1), reduction="sum")
        count += len(logits)
    return loss, count


def fuse_experts(weights, config):
    def stack(name):
        return torch.stack([weights.pop(f"layers.0.mlp.experts.{e}.{name}.weight") for e in range(config.num_experts)])

    weights["layers.0.mlp.experts.gate_up_proj"] = torch.cat([stack("gate_proj"), stack("up_proj")], 1)
    weights["layers.0.mlp.experts.down_proj"] = stack("down_proj")


def under(weights, prefix):
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def gradients(checkpoint, job_path, out):
    config, find = classes(f"{checkpoint}/config.json")
    weights = {k: v.float() for file in glob.glob(f"{checkpoint}/*.safetensors") for k, v in load_file(file).items()}
    head, own, trunk = Head(config, find), under(weights, "mtp."), under(weights, "model.language_model.")
    if hasattr(config, "num_experts"):
        fuse_experts(own, config)
    head.load_state_dict(own)
    embed, final_norm = trunk["embed_tokens.weight"], find("RMSNorm")(config.hidden_size, eps=config.rms_norm_eps)
    final_norm.load_state_dict(under(trunk, "norm."))
    with open(job_path) as file:
        job = json.load(file)

    # The trunk's states are an input: computed anew, a near tie in one of its routers could fall the other way.
    states = torch.tensor(job["states"]).reshape(1, -1, config.hidden_size)
    loss, count = 0, 0
    for example in job["examples"]:
        tokens = torch.tensor([example["prompt"] + example["output"]])
        raw, states = states[:, : tokens.shape[1]], states[:, tokens.shape[1] :]
        normed = final_norm(raw).detach()
        output = weights.get("lm_head.weight", embed)
        some, terms = summed_loss(head, embed, output, tokens, len(example["prompt"]), raw, normed, job)
        loss, count = loss + some, count + terms
    (loss / count).backward()

    found = {}
    for name, parameter in head.named_parameters():
        name = name.removeprefix("layers.0.").removesuffix(".weight")
        if name == "mlp.experts.gate_up_proj":
            found["ffn_gate_exps"], found["ffn_up_exps"] = (half.contiguous() for half in parameter.grad.chunk(2, 1))
        else:
            found[GGUF_NAMES[name]] = parameter.grad
    save_file(found, out)


def speed(config_path, vocabulary, loss_name):
    batch, prompt, length, warm_up, steps = 12, 64, 320, 3, 15
    config, find = classes(config_path)
    torch.set_default_device("cuda")
    head = Head(config, find)
    optimizer = torch.optim.AdamW(head.parameters(), lr=2.5e-5, fused=True)
    embed = torch.randn(int(vocabulary), config.hidden_size, dtype=torch.bfloat16) * 0.02
    output = embed.clone()
    tokens = torch.randint(len(embed), (batch, length))
    states = torch.randn(batch, length, config.hidden_size, dtype=torch.bfloat16)
    job = {"depth": 3, "hidden": "after-norm", "loss": loss_name, "temperature": 1}
    for step in range(warm_up + steps):
        if step == warm_up:
            torch.cuda.synchronize()
            start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss, count = summed_loss(head, embed, output, tokens, prompt, states, states, job)
        (loss / count).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()
    print(steps * batch * (length - prompt - 1) / (time.perf_counter() - start))


if __name__ == "__main__":
    {"gradients": gradients, "speed": speed}[sys.argv[1]](*sys.argv[2:])
