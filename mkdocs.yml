site_name: monai_dbt
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_unknown_params: false  # A named tuple's fields are listed under Args.
              warn_missing_types: false
            show_root_heading: true
            show_source: false
            show_submodules: true
            heading_level: 2
validation:
  anchors: warn
  omitted_files: warn
hooks:
  - docs/tutorials.py
exclude_docs: "*.py*"
nav:
  - index.md
  - Getting started:
      - getting-started/installation.md
      - getting-started/first-steps.md
      - tutorials/01_first_detector.md
      - tutorials/02_your_own_data.md
      - tutorials/03_components.md
      - tutorials/04_evaluation.md
      - tutorials/05_featureless.md
      - tutorials/06_sharing.md
      - tutorials/07_your_own_idea.md
      - tutorials/08_from_pacs_to_table.md
  - Concepts:
      - concepts/pipeline.md
      - concepts/methods.md
      - concepts/featureless.md
      - concepts/exams.md
      - concepts/simulator.md
      - concepts/limits.md
      - concepts/architecture.md
  - How-to:
      - how-to/starter.md
      - how-to/prediction.md
      - how-to/reports.md
      - how-to/viewers.md
      - how-to/data.md
      - how-to/import-dicom.md
      - how-to/public-data.md
      - how-to/training.md
      - how-to/extending.md
      - how-to/components.md
      - how-to/evaluation.md
      - how-to/review.md
      - how-to/node.md
      - how-to/sharing.md
  - Reference:
      - reference/images.md
      - reference/dataset.md
      - reference/results.md
      - reference/viewer-files.md
      - reference/training.md
      - reference/evaluation.md
      - reference/featureless.md
      - reference/simulator.md
      - reference/accuracy.md
      - reference/speed.md
      - reference/api.md
