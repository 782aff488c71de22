"""Models with weights, for whole servers."""

import json
import os
import re
import subprocess
import sys

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CHAT = "{% for m in messages %}{{ m['content'] }} {% endfor %}"


def download(name):
    """Whether the model is in the Hub's cache now. Servers run offline."""
    code = "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], "
    code += "allow_patterns=['*.json', '*.safetensors', '*.txt'], ignore_patterns=['*/*'])"
    online = {**os.environ, "HF_HUB_OFFLINE": "0"}
    return subprocess.run([sys.executable, "-c", code, name], env=online).returncode == 0


def _tokenizer(**options):
    """Its words are t0 to t125, a stop and an image."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = [*(f"t{number}" for number in range(126)), "<stop>", "<image>"]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "t0"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<stop>", chat_template=_CHAT, **options
    )


def _text_config(**changes):
    from transformers import LlamaConfig

    settings = dict(  # noqa: C408
        vocab_size=128,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=1024,
        initializer_range=0.1,  # So that every cached token matters to the answer.
        eos_token_id=126,
    )
    return LlamaConfig(**settings | changes)


def tiny(folder, seed=0, **changes):
    """A random Llama whose heads and layers can be split over two ranks."""
    import torch
    from transformers import LlamaForCausalLM

    torch.manual_seed(seed)
    LlamaForCausalLM(_text_config(**changes)).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def tiny_qwen_3(folder):
    import torch
    import transformers as hf

    torch.manual_seed(0)
    settings = _text_config().to_diff_dict()
    del settings["model_type"]
    hf.Qwen3ForCausalLM(hf.Qwen3Config(**settings)).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def tiny_gemma_2(folder):
    """Every other layer has a window of 40."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "head_dim": 32}
    config = hf.Gemma2Config(
        **sizes,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        sliding_window=40,
        hidden_act="gelu_pytorch_tanh",
        initializer_range=0.1,
        eos_token_id=126,
    )
    hf.Gemma2ForCausalLM(config).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def tiny_gemma_4(folder):
    """Its sliding layers have two KV heads, and its full layers one."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    config = hf.Gemma4TextConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=4,
        layer_types=["sliding_attention", "full_attention"] * 2,
        sliding_window=40,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        num_global_key_value_heads=1,
        global_head_dim=64,
        attention_k_eq_v=True,
        hidden_size_per_layer_input=0,
        initializer_range=0.1,
        eos_token_id=126,
    )
    hf.Gemma4ForCausalLM(config).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def tiny_llava(folder):
    import torch
    import transformers as hf
    from safetensors.torch import load_file, save_file

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    vision = hf.CLIPVisionConfig(**sizes, num_hidden_layers=2, image_size=48, patch_size=8)
    config = hf.LlavaConfig(vision_config=vision, text_config=_text_config(), image_token_index=127)
    hf.LlavaForConditionalGeneration(config).save_pretrained(folder)
    # As the published checkpoints name them, which is what vLLM reads.
    weights = load_file(folder / "model.safetensors")
    inner = {
        re.sub(r"vision_tower\.(?!vision_model)", "vision_tower.vision_model.", name): value
        for name, value in weights.items()
    }
    save_file(inner, folder / "model.safetensors")
    hf.LlavaProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 48}, crop_size=48),
        _tokenizer(extra_special_tokens={"image_token": "<image>"}),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=_CHAT,
    ).save_pretrained(folder)
    return folder


def adapter(folder, seed):
    """A LoRA adapter for `tiny`, which changes every layer's values."""
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    tensors = {
        f"base_model.model.model.layers.{layer}.self_attn.v_proj.lora_{side}.weight": weight
        for layer in range(4)
        for side, weight in (("A", torch.randn(8, 128) / 10), ("B", torch.randn(64, 8) / 10))
    }
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder
