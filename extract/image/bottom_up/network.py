"""The Faster R-CNN (ResNet-101 C4) of the original Caffe model, built from detectron2's layers."""

from collections import OrderedDict

import torch
from detectron2.layers import Conv2d
from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock, ResNet
from detectron2.modeling.proposal_generator import StandardRPNHead
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.extract.image.bottom_up.convolutions import ConvolutionRunner
from vqaflow.extract.optimized.folding import fold_batch_norm

FEATURE_WIDTH = 2048
STRIDE = 16
ANCHOR_COUNT = 12
CLASS_COUNT = 1600
ATTRIBUTE_COUNT = 400
POOLED_SIDE = 14


def _make_stage(
    block_count: int, in_channels: int, out_channels: int, stride: int, dilation: int = 1
) -> nn.Module:
    return nn.Sequential(
        *ResNet.make_stage(
            BottleneckBlock,
            block_count,
            in_channels=in_channels,
            out_channels=out_channels,
            bottleneck_channels=out_channels // 4,
            stride_per_block=[stride if index == 0 else 1 for index in range(block_count)],
            stride_in_1x1=True,
            dilation=dilation,
            norm="FrozenBN",
        )
    )


class FasterRcnn(nn.Module):
    """The detector's layers. Class and attribute 0 are the background; corners are inclusive."""

    cell_anchors: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            OrderedDict(
                stem=BasicStem(norm="FrozenBN"),
                res2=_make_stage(3, 64, 256, stride=1),
                res3=_make_stage(4, 256, 512, stride=2),
                res4=_make_stage(23, 512, 1024, stride=2),
            )
        )
        self.rpn_head = StandardRPNHead(in_channels=1024, num_anchors=ANCHOR_COUNT, conv_dims=[512])
        self.register_buffer("cell_anchors", torch.empty(ANCHOR_COUNT, 4))
        self.res5 = _make_stage(3, 1024, FEATURE_WIDTH, stride=1, dilation=2)
        self.cls_score = nn.Linear(FEATURE_WIDTH, CLASS_COUNT + 1)
        self.cls_embed = nn.Embedding(CLASS_COUNT + 1, 256)
        self.attr_linear1 = nn.Linear(FEATURE_WIDTH + 256, 512)
        self.attr_linear2 = nn.Linear(512, ATTRIBUTE_COUNT + 1)

    def convert_for_inference(self, device: torch.device, dtype: torch.dtype) -> None:
        """Fold the batch norms, and move the layers to `device` and `dtype`, in place.

        Layers whose output is ranked stay in fp32, which produces fewer ties.
        """
        for conv in list(self.modules()):
            if isinstance(conv, Conv2d) and conv.norm is not None:
                fold_batch_norm(conv, conv.norm)
                conv.norm = None
        for block in self.modules():
            if isinstance(block, BottleneckBlock) and block.shortcut:
                # The two outputs are summed, so one bias is enough.
                block.conv3.bias += block.shortcut.bias
                block.shortcut.bias = None
        self.rpn_head.conv.activation = None  # the runner applies the ReLU
        self.res5.to(dtype)
        # In bf16 the backbone would change the proposals, and it is only a tenth of the work.
        if dtype != torch.bfloat16:
            self.backbone.to(dtype)
            self.rpn_head.conv.to(dtype)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def score_anchors(self, runner: ConvolutionRunner, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, 1024, H, W] features to [B, 12, H, W] objectness and [B, 48, H, W] deltas."""
        hidden = runner.apply_conv_relu(self.rpn_head.conv, maps).float()
        return self.rpn_head.objectness_logits(hidden), self.rpn_head.anchor_deltas(hidden)

    def compute_grids(self, runner: ConvolutionRunner, pooled: Tensor) -> Tensor:
        """Map [P, 1024, 14, 14] pooled proposals to fp32 [P, 2, 2, 2048] grids."""
        cells = F.avg_pool2d(runner.run_stage(self.res5, pooled), POOLED_SIDE // 2)
        return cells.float().permute(0, 2, 3, 1)

    def score_attributes(self, features: Tensor, class_logits: Tensor) -> Tensor:
        """Map [K, 2048] features and [K, 1601] class logits to [K, 401] attribute logits."""
        inputs = torch.cat([features, self.cls_embed(class_logits.argmax(-1))], dim=-1)
        logits: Tensor = self.attr_linear2(self.attr_linear1(inputs).relu())
        return logits
