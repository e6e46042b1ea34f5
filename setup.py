"""Packaging. The top-level ``bundles/`` folder ships inside the package as ``monai_dbt/bundles``."""

from pathlib import Path

from setuptools import find_packages, setup

FEATURES = {
    "download": ["idc-index-data>=25.0.5", "pyarrow>=17"],
    "node": ["pynetdicom>=3.0"],
    "onnx": ["onnx", "onnxscript"],
    # It has no wheels for Intel Macs and older ARM Linux, where networks stay in PyTorch.
    "openvino": ["openvino>=2026.5; platform_machine in 'x86_64 AMD64' and sys_platform != 'darwin'"],
    "review": ["flask>=3.1", "waitress>=3.0.1"],
}

setup(
    name="monai_dbt",
    version="0.1.0",
    description="Mass detection in digital breast tomosynthesis, on MONAI",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.12",  # GPU servers and their containers often still have 3.12.
    packages=[*find_packages(include=["monai_dbt*"]), "monai_dbt.bundles"],
    package_dir={"monai_dbt": "monai_dbt", "monai_dbt.bundles": "bundles"},
    package_data={
        "": ["py.typed", "*.pyi", "templates/*", "static/*"],
        "monai_dbt.bundles": ["*/LICENSE", "*/configs/*", "*/docs/*", "starter/models/*"],
    },
    # tox -e py312-oldest trains with the lower bounds, and py315-newest with the latest releases.
    install_requires=[
        "filelock>=3.11",  # monai[all] holds it below 3.12.
        "fire>=0.7.1",
        "highdicom>=0.28",
        "huggingface_hub>=0.30",
        "imagecodecs>=2025.3.30",
        "itk>=5.4",
        "jinja2>=3.1",
        "lazy_loader>=0.4",
        "matplotlib>=3.9",
        "monai>=1.6,<1.7",  # Models are recorded from the internals of its config parser.
        "nibabel>=5.3",
        "numba>=0.61",
        "numpy>=2",
        "openpyxl>=3.1",
        "pandas>=2.2.3",
        "pillow>=10.4",
        "platformdirs>=4",
        "pydantic>=2.9",
        "pydicom>=3",
        "python-dateutil>=2.8.2",
        "pytorch-ignite>=0.5.2",
        "safetensors>=0.4",
        "scipy>=1.14",
        "tensorboard>=2.18",
        "threadpoolctl>=3.5",
        "timm>=1.0.17",
        "torch>=2.11,<2.16",  # 2.16 has no torch.jit.interface, without which MONAI 1.6 cannot be imported.
        "torchvision>=0.26",
        "tqdm>=4.66",
    ],
    extras_require={
        **FEATURES,
        "test": [
            *(name for names in FEATURES.values() for name in names),
            "hypothesis",
            "jsonschema",
            "onnxruntime; python_version < '3.15'",  # It has no build for 3.15, so .python-version is 3.14.
            "playwright",
            "psutil",
            "pylibjpeg",
            "pylibjpeg-openjpeg",
            "pytest",
            "pytest-xdist",
            "scikit-learn",
        ],
        "docs": ["mkdocs>=1.6,<2", "mkdocstrings[python]", "nbconvert"],
        "tutorials": ["ipykernel", "nbclient"],
        "lint": ["import-linter", "mypy", "ruff"],
    },
    entry_points={"console_scripts": ["monai-dbt = monai_dbt.cli.main:main"]},
)
