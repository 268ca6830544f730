"""Tiny models of other people's architectures, built from their configs with random weights."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

VOCABULARY, WIDTH, CLASSES = 40, 16, 5


@dataclass(frozen=True)
class Architecture:
    """`inputs` and `labels` take a batch size and a length, and give the model's keyword inputs."""

    build: Callable[[], nn.Module]
    inputs: Callable[[int, int], dict]
    labels: Callable[[int, int], dict] = lambda batch, length: {}  # With none, it has no loss.


def _tokens(batch, length):
    return torch.randint(3, VOCABULARY, (batch, length))


def text(batch, length):
    """The last row is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {"input_ids": _tokens(batch, length), "attention_mask": mask}


def text_pair(batch, length):
    return text(batch, length) | {"decoder_input_ids": _tokens(batch, length // 2 + 1)}


def token_labels(batch, length):
    return {"labels": _tokens(batch, length)}


def answer_labels(batch, length):
    return token_labels(batch, length // 2 + 1)


def class_labels(batch, length):
    return {"labels": torch.randint(CLASSES, (batch,))}


def sound(batch, length):
    return {"input_values": torch.randn(batch, 20 * length)}


def transcript(batch, length):
    return token_labels(batch, length // 2)


def spectrogram(batch, length):
    features = torch.randn(batch, 8, 24)
    return {"input_features": features, "decoder_input_ids": _tokens(batch, length)}


def images(name, side=None):
    """Where the architecture fixes no `side`, the height and the width follow the length."""
    return lambda batch, length: {
        name: torch.randn(batch, 3, side or 8 * length, side or 8 * length + 16)
    }


def captioned_images(batch, length):
    return text(batch, length) | images("pixel_values", 16)(batch, length)


def photograph(batch, length):
    """A detector takes a list, whose length is fixed."""
    return {"images": [torch.rand(3, 8 * length, 8 * length + 16)]}


def boxes(batch, length):
    corners = 4 * length * torch.rand(batch, 2)
    found = torch.cat([corners, corners + 12 + 12 * torch.rand(batch, 2)], 1)
    return {"targets": [{"boxes": found, "labels": torch.randint(1, CLASSES, (batch,))}]}


_TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "embedding_size": WIDTH,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "num_labels": CLASSES,
    "use_cache": False,
}


def _config(kind, **changes):
    """With no dropout, since a training step draws from its own seed."""
    import transformers

    transformers.logging.set_verbosity_error()
    default = transformers.AutoConfig.for_model(kind)
    fields = vars(default)
    tiny = {default.attribute_map.get(name, name): value for name, value in _TINY.items()}
    tiny = {name: value for name, value in tiny.items() if name in fields or name == "num_labels"}
    tiny |= {name: 0.0 for name in fields if "drop" in name and isinstance(fields[name], float)}
    return transformers.AutoConfig.for_model(kind, **tiny | changes)


def from_transformers(kind, task, inputs, labels=Architecture.labels, **changes):
    """A change may be a function, which makes a nested config."""

    def build():
        config = _config(kind, **{k: v() if callable(v) else v for k, v in changes.items()})
        return getattr(importlib.import_module("transformers"), f"AutoModel{task}").from_config(
            config
        )

    return Architecture(build, inputs, labels)


def _encoder(kind, **changes):
    return from_transformers(kind, "ForMaskedLM", text, token_labels, **changes)


def _decoder(kind, **changes):
    return from_transformers(kind, "ForCausalLM", text, token_labels, **changes)


def _translator(kind, **changes):
    return from_transformers(kind, "ForSeq2SeqLM", text_pair, answer_labels, **changes)


def _listener(kind, task, labels):
    sizes = {"conv_dim": (8, 8), "conv_kernel": (6, 3), "conv_stride": (4, 2)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    # Its masks of time steps are drawn by numpy.
    return from_transformers(kind, task, sound, labels, mask_time_prob=0.0, **sizes, **positions)


def _classifier(kind, side=None, **changes):
    inputs = images("pixel_values", side)
    return from_transformers(kind, "ForImageClassification", inputs, class_labels, **changes)


def from_timm(name, side=None, **changes):
    """`name` is that of a class, or of a model whose function lets its sizes be changed."""

    def build():
        return getattr(importlib.import_module("timm.models"), name)(num_classes=CLASSES, **changes)

    return Architecture(build, images("x", side))


def _timm_blocks(*stages):
    """timm's MobileNets and EfficientNets are one class, and a text for each block."""

    def build():
        from timm.models import efficientnet

        blocks = efficientnet.decode_arch_def([[stage] for stage in stages])
        options = {"num_features": WIDTH, "stem_size": 8, "pad_type": "same", "act_layer": nn.SiLU}
        return efficientnet.EfficientNet(blocks, CLASSES, **options)

    return Architecture(build, images("x"))


def from_torchvision(build, inputs=None, labels=Architecture.labels):
    return Architecture(
        lambda: build(importlib.import_module("torchvision.models")), inputs or images("x"), labels
    )


def _resnet(models):
    model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], width_per_group=4)
    model.layer2 = model.layer3 = model.layer4 = nn.Identity()  # Their widths cannot be chosen.
    model.fc = nn.Linear(256, CLASSES)
    return model


def _mobilenet_v3(models):
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, False, "RE", 1, 1, 1), block(8, 5, 24, 16, True, "HS", 2, 1, 1)]
    return models.MobileNetV3(blocks, WIDTH, CLASSES, dropout=0.0)


def _efficientnet_v2(models):
    kinds = models.efficientnet
    blocks = [kinds.FusedMBConvConfig(2, 3, 2, 8, 8, 1), kinds.MBConvConfig(2, 3, 1, 8, 8, 1)]
    return models.EfficientNet(blocks, 0.0, 0.0, CLASSES)


def _backbone():
    backbone = nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.ReLU())
    backbone.out_channels = 32
    return backbone


def _lraspp(models):
    layers = nn.Sequential(_backbone(), nn.Conv2d(32, 8, 3, 2, 1))
    backbone = models._utils.IntermediateLayerGetter(layers, {"0": "low", "1": "high"})
    return models.segmentation.LRASPP(backbone, 32, 8, CLASSES, 8)


def _anchors(models):
    return models.detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))


def _retinanet(models):
    options = {"anchor_generator": _anchors(models), "min_size": 64, "max_size": 96}
    return models.detection.RetinaNet(_backbone(), CLASSES, **options)


def _faster_rcnn(models):
    """Its samplers have room for every box, so that their draws choose only an order."""
    parts = models.detection.faster_rcnn
    return parts.FasterRCNN(
        _backbone(),
        min_size=64,
        max_size=96,
        rpn_anchor_generator=_anchors(models),
        rpn_batch_size_per_image=2048,
        box_roi_pool=parts.MultiScaleRoIAlign(["0"], 2, 2),
        box_head=parts.TwoMLPHead(32 * 2 * 2, WIDTH),
        box_predictor=parts.FastRCNNPredictor(WIDTH, CLASSES),
        box_batch_size_per_image=2048,
    )


_BART = {
    "encoder_layers": 1,
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
}
_EXPERTS = {"num_experts_per_tok": 2}
_PATCHES = {"image_size": 16, "patch_size": 4}
_WINDOWS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}


def _tiny_resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    return _config("resnet", layer_type="basic", out_features=["stage2"], **sizes)


ARCHITECTURES = {
    "albert": _encoder("albert", num_hidden_layers=2),
    "bert": _encoder("bert"),
    "deberta-v2": _encoder(
        "deberta-v2", relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8
    ),
    "distilbert": _encoder("distilbert", hidden_dim=24),
    "modernbert": _encoder(
        "modernbert", local_attention=4, cls_token_id=1, sep_token_id=2, **_WINDOWS
    ),
    "mpnet": _encoder("mpnet"),
    "roberta": _encoder("roberta"),
    "bloom": _decoder("bloom"),
    "falcon": _decoder("falcon"),
    "gemma2": _decoder("gemma2", sliding_window=4, attn_implementation="eager"),
    "gemma3": _decoder("gemma3_text", sliding_window=4, **_WINDOWS),
    "gpt2": _decoder("gpt2"),
    "gpt-neox": _decoder("gpt_neox", num_attention_heads=2),
    "llama": _decoder("llama"),
    "mamba2": _decoder("mamba2", num_heads=8, n_groups=1, state_size=4, chunk_size=4),
    "mistral": _decoder("mistral", sliding_window=4),
    "mixtral": _decoder("mixtral", num_local_experts=4, **_EXPERTS),
    "opt": _decoder("opt", ffn_dim=24, word_embed_proj_dim=WIDTH),
    "phi3": _decoder("phi3", original_max_position_embeddings=32),
    "qwen2-moe": _decoder(
        "qwen2_moe",
        num_experts=4,
        moe_intermediate_size=8,
        shared_expert_intermediate_size=8,
        **_EXPERTS,
    ),
    "qwen3": _decoder("qwen3"),
    "bart": _translator("bart", **_BART),
    "t5": _translator("t5", d_ff=24, num_decoder_layers=1),
    "wav2vec2": _listener("wav2vec2", "ForCTC", transcript),
    "wavlm": _listener("wavlm", "ForAudioClassification", class_labels),
    "whisper": from_transformers(
        "whisper",
        "ForSpeechSeq2Seq",
        spectrogram,
        token_labels,
        num_mel_bins=8,
        max_source_positions=12,
        **_BART,
    ),
    "clip": from_transformers(
        "clip",
        "",
        captioned_images,
        text_config=lambda: _config("clip_text_model").to_dict(),
        vision_config=lambda: _config("clip_vision_model", **_PATCHES).to_dict(),
        projection_dim=8,
    ),
    "beit": _classifier("beit", 16, use_relative_position_bias=True, **_PATCHES),
    "dinov2": _classifier("dinov2", **_PATCHES),
    "vit": _classifier("vit", 16, **_PATCHES),
    "detr": from_transformers(
        "detr",
        "ForObjectDetection",
        images("pixel_values"),
        backbone_config=_tiny_resnet,
        num_queries=4,
        **_BART,
    ),
    "yolos": from_transformers(
        "yolos",
        "ForObjectDetection",
        images("pixel_values"),
        image_size=[32, 32],
        num_detection_tokens=4,
    ),
    "segformer": from_transformers(
        "segformer",
        "ForSemanticSegmentation",
        images("pixel_values"),
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=8,
    ),
    "convnext-v2": from_timm("convnextv2_atto", depths=(1, 0, 0, 1), dims=(8, 8, 8, 16)),
    "deit": from_timm("deit_tiny_distilled_patch16_224", 32, img_size=32, embed_dim=12, depth=1),
    "efficientnet": _timm_blocks("ds_r1_k3_s1_e1_c8_se0.25", "ir_r1_k5_s2_e2_c16_se0.25"),
    "eva02": from_timm("eva02_tiny_patch14_224", 28, img_size=28, embed_dim=24, depth=1),
    "mlp-mixer": from_timm("MlpMixer", 32, img_size=32, embed_dim=WIDTH, num_blocks=1),
    "poolformer": from_timm("MetaFormer", depths=(1, 1), dims=(8, 16)),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224",
        32,
        img_size=32,
        window_size=4,
        embed_dim=8,
        depths=(2, 1),
        num_heads=(1, 2),
        drop_path_rate=0.0,
    ),
    "convnext": from_torchvision(
        lambda models: models.ConvNeXt(
            [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)],
            num_classes=CLASSES,
        )
    ),
    "densenet": from_torchvision(lambda models: models.DenseNet(4, (2, 1), 8, 2, 0, CLASSES)),
    "efficientnet-v2": from_torchvision(_efficientnet_v2),
    "mobilenet-v2": from_torchvision(
        lambda models: models.MobileNetV2(
            CLASSES, 0.25, [[1, 32, 1, 1], [2, 64, 1, 2]], dropout=0.0
        )
    ),
    "mobilenet-v3": from_torchvision(_mobilenet_v3),
    "resnet": from_torchvision(_resnet),
    "vit-torchvision": from_torchvision(
        lambda models: models.VisionTransformer(16, 4, 1, 2, WIDTH, 24, num_classes=CLASSES),
        images("x", 16),
    ),
    "lraspp": from_torchvision(_lraspp, images("input")),
    "faster-rcnn": from_torchvision(_faster_rcnn, photograph, boxes),
    "retinanet": from_torchvision(_retinanet, photograph, boxes),
}
