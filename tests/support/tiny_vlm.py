"""Tiny seeded VLMs, saved in the layout of a Hugging Face hub repository."""

import json
from string import ascii_lowercase, digits

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.support.shapes import write_shape_images
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.features.vlm_loading import LazyVlm
from vqaflow.pipeline.features.vlm_outputs import VlmJob

WORDS = "yes no red green blue yellow circle square triangle what is the color shape".split()
CHARACTERS = ascii_lowercase + digits
BLIP_VOCABULARY = [
    *"[PAD] [UNK] [CLS] [SEP] [DEC]".split(),
    *WORDS,
    *CHARACTERS,
    *"?.,-",
    *(f"##{character}" for character in CHARACTERS),
]
WIDTH = 32
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
IMAGE_SIZE = 32
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
    "{% if part.type == 'image' %}<image>{% else %} {{ part.text }}{% endif %}{% endfor %}"
    "<end_of_utterance>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def write_blip(directory, seed=0):
    """Save a BLIP-VQA with random weights and its tokenizer, and return `directory`.

    Its answers depend on the image and on the question. It is written without transformers.
    """
    directory.mkdir(parents=True, exist_ok=True)
    end_id = BLIP_VOCABULARY.index("[SEP]")
    text_config = SIZES | {
        "vocab_size": len(BLIP_VOCABULARY),
        "max_position_embeddings": 80,
        "encoder_hidden_size": WIDTH,
        "bos_token_id": BLIP_VOCABULARY.index("[DEC]"),
        "sep_token_id": end_id,
    }
    config = {
        "architectures": ["BlipForQuestionAnswering"],
        "model_type": "blip",
        "text_config": text_config,
        "vision_config": SIZES | {"image_size": IMAGE_SIZE, "patch_size": 8},
    }
    (directory / "config.json").write_text(json.dumps(config))
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for key, shape in _list_blip_shapes(text_config).items():
        tensors[key] = 0.2 * torch.randn(shape, generator=generator)
        if key.lower().endswith(("norm.weight", "norm1.weight", "norm2.weight")):
            tensors[key] += 1
    _clamp_answer_length(tensors)
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    _write_wordpiece_tokenizer(directory)
    return directory


def _clamp_answer_length(tensors):
    """Make an answer consist of a few of `WORDS`.

    Channel 0 of the decoder gets the position, and raises only the logit of the end token.
    """
    embeddings, head = "text_decoder.bert.embeddings", "text_decoder.cls.predictions"
    tensors[f"{head}.bias"] -= 4 * torch.tensor([t not in WORDS for t in BLIP_VOCABULARY])
    for key, tensor in tensors.items():
        if key.startswith("text_decoder.") and ("output." in key or "LayerNorm" in key):
            tensor[0] = 1.5 if key.endswith("LayerNorm.weight") else 0
    positions = tensors[f"{embeddings}.position_embeddings.weight"]
    positions[:, 0] = 0.4 * torch.arange(len(positions)) - 0.4
    tensors[f"{head}.transform.dense.weight"][:, 0] = 0
    tensors[f"{head}.transform.dense.weight"][0, 0] = 4
    tensors[f"{embeddings}.word_embeddings.weight"][:, 0] = 0
    tensors[f"{embeddings}.word_embeddings.weight"][BLIP_VOCABULARY.index("[SEP]"), 0] = 4


def _list_blip_shapes(text_config):
    """Return the shape of each tensor in a checkpoint of transformers' BlipForQuestionAnswering."""
    inner, vocabulary_size = SIZES["intermediate_size"], text_config["vocab_size"]
    square, norm = (WIDTH, WIDTH), (WIDTH,)
    modules = {
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, 8, 8),
        "vision_model.post_layernorm": norm,
        "text_decoder.cls.predictions.transform.dense": square,
        "text_decoder.cls.predictions.transform.LayerNorm": norm,
    }
    shapes = {
        "vision_model.embeddings.class_embedding": (1, 1, WIDTH),
        "vision_model.embeddings.position_embedding": (1, (IMAGE_SIZE // 8) ** 2 + 1, WIDTH),
        "text_decoder.cls.predictions.bias": (vocabulary_size,),
    }
    vision_layer = {
        "layer_norm1": norm,
        "layer_norm2": norm,
        "self_attn.qkv": (3 * WIDTH, WIDTH),
        "self_attn.projection": square,
        "mlp.fc1": (inner, WIDTH),
        "mlp.fc2": (WIDTH, inner),
    }
    text_layer = {
        "intermediate.dense": (inner, WIDTH),
        "output.dense": (WIDTH, inner),
        "output.LayerNorm": norm,
    }
    for attention in ("attention", "crossattention"):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            text_layer[f"{attention}.{name}"] = square
        text_layer[f"{attention}.output.LayerNorm"] = norm
    layers = {"vision_model.encoder.layers": vision_layer}
    for model in ("text_encoder", "text_decoder.bert"):
        position_count = text_config["max_position_embeddings"]
        shapes[f"{model}.embeddings.word_embeddings.weight"] = (vocabulary_size, WIDTH)
        shapes[f"{model}.embeddings.position_embeddings.weight"] = (position_count, WIDTH)
        modules[f"{model}.embeddings.LayerNorm"] = norm
        layers[f"{model}.encoder.layer"] = text_layer
    for prefix, layer in layers.items():
        for index in range(SIZES["num_hidden_layers"]):
            modules |= {f"{prefix}.{index}.{name}": shape for name, shape in layer.items()}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _write_wordpiece_tokenizer(directory):
    token_ids = {token: index for index, token in enumerate(BLIP_VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token="[UNK]"))
    tokenizer.add_special_tokens(BLIP_VOCABULARY[:5])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(
        ("[SEP]", token_ids["[SEP]"]), ("[CLS]", token_ids["[CLS]"])
    )
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.save(str(directory / "tokenizer.json"))


def write_chat_model(directory, architecture="idefics3"):
    """Save a random "idefics3" (SmolVLM's), "llava" or "qwen2_vl", and return `directory`."""
    import transformers

    tokenizer = _make_chat_tokenizer()
    image_token_id = tokenizer.convert_tokens_to_ids("<image>")
    text_config = SIZES | {
        "vocab_size": len(tokenizer),
        "num_key_value_heads": 2,
        "initializer_range": 0.2,
        "bos_token_id": None,
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    vision_config = SIZES | {"image_size": IMAGE_SIZE, "patch_size": 8}
    options = {"tokenizer": tokenizer, "chat_template": CHAT_TEMPLATE}
    if architecture == "idefics3":
        config = transformers.Idefics3Config(
            vision_config=vision_config,
            text_config=text_config,
            image_token_id=image_token_id,
            pad_token_id=tokenizer.pad_token_id,
        )
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": IMAGE_SIZE}}
        image_processor = transformers.Idefics3ImageProcessor(**sizes)
        processor = transformers.Idefics3Processor(image_processor, image_seq_len=4, **options)
    elif architecture == "llava":
        config = transformers.LlavaConfig(
            vision_config=vision_config, text_config=text_config, image_token_index=image_token_id
        )
        image_processor = transformers.CLIPImageProcessor(size=IMAGE_SIZE, crop_size=IMAGE_SIZE)
        processor = transformers.LlavaProcessor(image_processor, patch_size=8, **options)
    else:
        rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 100.0}
        config = transformers.Qwen2VLConfig(
            vision_config={"depth": 1, "embed_dim": WIDTH, "hidden_size": WIDTH, "num_heads": 4},
            text_config=text_config | {"rope_parameters": rope},
            image_token_id=image_token_id,
            **dict.fromkeys(["video_token_id", "vision_start_token_id", "vision_end_token_id"], 0),
        )
        processor = transformers.Qwen2VLProcessor(
            transformers.Qwen2VLImageProcessor(),
            video_processor=transformers.Qwen2VLVideoProcessor(),
            **options,
        )
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def _make_chat_tokenizer():
    """Return a byte-level BPE that has a token for " Yes", " No" and " yes"."""
    from transformers import PreTrainedTokenizerFast

    merges = [("Ġ", "Y"), ("e", "s"), ("ĠY", "es"), ("Ġ", "N"), ("ĠN", "o")]
    merges += [("Ġ", "y"), ("Ġy", "es")]
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<end_of_utterance>",
        pad_token="<pad>",
        extra_special_tokens={
            "image_token": "<image>",
            "fake_image_token": "<fake_token_around_image>",
            "global_image_token": "<global-img>",
        },
    )


def make_vlm_job(directory, image_count, question_count=3, **options):
    """Return a job on drawn images and a tiny BLIP, which are written to `directory` once.

    The questions of an image are not adjacent. `options` are further fields of the `VlmJob`.
    """
    if not (directory / "blip").exists():
        write_blip(directory / "blip", seed=1)
    image_names = [f"photos/{index}.jpg" for index in range(image_count)]
    if not (directory / image_names[-1]).exists():
        write_shape_images(directory, image_count)
    texts = [f"what is {index}?" for index in range(question_count) for _ in image_names]
    questions = Questions(np.arange(len(texts)), texts, image_names * question_count)
    images = ImageIndex.from_containers([(directory, {name: name for name in image_names})])
    return VlmJob(LazyVlm(str(directory / "blip"), "cpu", "fp32"), questions, images, **options)
