# The full install. `make env` builds it in .venv/, then adds vqaflow and the rest with pip.
name: vqaflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch>=2.10
  - torchvision>=0.25
  - detectron2=0.6
  - transformers>=5.17,<6
  - timm
  - pandas
  - h5py
  - luigi>=3.8,<4
  - filelock>=4
  - jinja2
  - matplotlib-base
  - msgspec
  - numpy>=2
  - openpyxl
  - pillow
  - pydantic>=2.12
  - requests
  - tabulate
  - tensorboard
  - tqdm
  - pip
