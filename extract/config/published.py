"""URLs and checksums of the bottom-up detector's published weights."""

_SHAREPOINT_PREFIX = "https://awma1-my.sharepoint.com/:u:/g/personal/yuz_l0_tn/"
_S3_URL = (
    "https://s3.amazonaws.com/models.huggingface.co/bert/unc-nlp/frcnn-vg-finetuned/"
    "pytorch_model.bin"
)
CHECKSUMS = {_S3_URL: "d3bf8ad74828a244a95d85e17a842cc0ac75419a53e4e81ee68386f192bb24c5"}
DEFAULT_WEIGHTS = "vg-36"  # its first URL has a checksum
# The mirrors of one name are interchangeable. The two names are different training runs.
WEIGHTS: dict[str, tuple[str, ...]] = {
    "vg-10-100": (
        _SHAREPOINT_PREFIX + "EaXvCC3WjtlLvvEfLr3oa8UBLA21tcLh4L8YLbYXl6jgjg?download=1",
        "http://nlp.cs.unc.edu/models/faster_rcnn_from_caffe_attr_original.pkl",
    ),
    "vg-36": (
        _S3_URL,
        "http://nlp.cs.unc.edu/models/faster_rcnn_from_caffe_attr.pkl",
        _SHAREPOINT_PREFIX + "EUKhQ3hSRv9JrrW64qpNLSIBGoOjEGCkF8zvgBP9gKax-w?download=1",
    ),
}
