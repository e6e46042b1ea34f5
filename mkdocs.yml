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
            show_root_heading: true
            show_source: false
            show_submodules: true
            heading_level: 2
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Concepts:
      - concepts/methods.md
      - concepts/featureless.md
      - concepts/simulator.md
      - concepts/architecture.md
      - concepts/limits.md
  - How-to:
      - how-to/data.md
      - how-to/training.md
      - how-to/prediction.md
      - how-to/evaluation.md
      - how-to/viewers.md
      - how-to/sharing.md
  - Reference:
      - reference/accuracy.md
      - reference/speed.md
      - reference/api.md
