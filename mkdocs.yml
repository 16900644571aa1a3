# `make docs` builds the manual into site/. docs/site_hooks.py adds the README and the references to these pages.
site_name: smerl
site_description: Train diverse solutions, shift the world, and select the one that works on a small budget.
strict: true
use_directory_urls: false  # so that the site also opens from disk
hooks: [docs/site_hooks.py]
exclude_docs: "/*.py\n__pycache__/"
not_in_nav: /project/**
watch: [smerl, README.md]

extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # no request leaves the reader's machine
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # GitHub's anchors

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false}
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

# A page that is not named here is added at the end of Guides.
nav:
  - Home: index.md
  - Getting started:
      - installing.md
      - concepts.md
      - tutorials/robot.md
      - tutorials/table.md
  - Guides:
      - Control:
          - control/repertoire.md
          - control/training.md
          - control/tasks.md
          - control/robots.md
          - control/shifts.md
          - control/evaluation.md
          - control/stress.md
          - control/selection.md
          - control/deploying.md
          - control/offline.md
          - control/extending.md
      - Supervised learning:
          - supervised/choosing.md
          - supervised/data.md
          - supervised/classifiers.md
          - supervised/labels.md
          - supervised/scikit-learn.md
          - supervised/regression.md
          - supervised/domains.md
          - supervised/rare-classes.md
          - supervised/attacks.md
          - supervised/generators.md
          - supervised/privacy.md
          - supervised/extending.md
      - Reports and studies:
          - reports.md
          - studies.md
          - files.md
  - Reference:
      - reference/commands.md
      - reference/methods.md
      - reference/settings.md
      - reference/shifts.md
      - reference/selectors.md
      - reference/detectors.md
      - reference/data.md
      - reference/supervised.md
      - reference/studies.md
      - reference/results.md
      - Python:
          - reference/api.md
          - reference/estimators.md
          - reference/envs.md
          - reference/harness.md
          - reference/extending.md
  - Results:
      - results/repertoire.md
      - results/control.md
      - results/offline.md
      - results/supervised.md
      - results/methods.md
      - results/supervised-domains.md
      - results/supervised-robustness.md
      - results/statistics.md
      - results/speed.md
  - Project:
      - architecture.md
      - project/CONTRIBUTING.md
      - project/CHANGELOG.md
