"""Tiny seeded models, saved in the layout of a Hugging Face hub repository."""

import json

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
VOCABULARY = ["<pad>", "<eos>", "<unk>", *"abcdefghijklmnopqrstuvwxyz0123456789?."]
EOS_ID = VOCABULARY.index("<eos>")
MAX_POSITIONS = 24


def write_siglip(directory, seed=0):
    """Save a SigLIP for 56-pixel images with its tokenizer, and return the transformers model."""
    from transformers import SiglipConfig, SiglipModel

    sizes = SIZES | {"num_attention_heads": 4}
    text_sizes = {
        "vocab_size": len(VOCABULARY),
        "max_position_embeddings": MAX_POSITIONS,
        "bos_token_id": EOS_ID,
        "eos_token_id": EOS_ID,
    }
    config = SiglipConfig(
        text_config=sizes | text_sizes, vision_config=sizes | {"image_size": 56, "patch_size": 8}
    )
    torch.manual_seed(seed)
    network = _save_network(SiglipModel(config), directory)
    _write_tokenizer(directory)
    return network


def write_bert(directory):
    """Save a BERT without a pooler with its tokenizer, and return the transformers model."""
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(VOCABULARY), num_attention_heads=4, **SIZES)
    network = _save_network(BertModel(config, add_pooling_layer=False), directory)
    _write_tokenizer(directory)
    return network


def write_image_model(architecture, directory):
    """Save a "dinov2" or a "resnet" of 32 channels, and return the transformers model."""
    import transformers

    torch.manual_seed(0)
    if architecture == "dinov2":
        config = transformers.Dinov2Config(num_attention_heads=4, patch_size=8, **SIZES)
    else:
        config = transformers.ResNetConfig(hidden_sizes=[16, 32], depths=[1, 1])
    network = _save_network(transformers.AutoModel.from_config(config), directory)
    statistics = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (directory / "preprocessor_config.json").write_text(json.dumps(statistics))
    return network


def write_detr(directory):
    """Save a DETR with 8 queries and 2048 feature channels, and return `directory`."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    backbone_config = ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 8, 2048], depths=[1, 1, 1, 1], out_features=["stage4"]
    )
    config = DetrConfig(
        backbone_config=backbone_config, encoder_layers=1, decoder_layers=1, num_queries=8
    )
    DetrForObjectDetection(config).save_pretrained(directory)
    return directory


def tokenize_text(text):
    """Return the token IDs that the saved tokenizer produces for a lowercase `text`."""
    return [*map(VOCABULARY.index, text.replace(" ", "")), EOS_ID]


def _save_network(network, directory):
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):  # with zeros, a test would not detect a dropped bias
            parameter.data.normal_(0, 0.1)
    network.save_pretrained(directory)
    return network.eval().requires_grad_(False)


def _write_tokenizer(directory):
    """Save a character-level tokenizer that appends <eos>, as SigLIP's does."""
    token_ids = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.BPE(token_ids, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", EOS_ID)])
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
