site_name: mongosql
site_description: Full SQL on MongoDB through a DB-API 2.0 driver

theme:
  name: material
  font: false  # The site fetches nothing from other hosts.
  icon:
    logo: material/database-search
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    primary: teal
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

# `mkdocs build --strict` fails on a warning.
validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Query:
          - guides/messy-data.md
          - guides/time-zones.md
          - guides/views.md
          - guides/pipelines.md
          - guides/federation.md
      - Analyze:
          - guides/dataframes.md
          - guides/jupyter.md
          - guides/bridge.md
          - guides/bi-connector.md
          - guides/recipes.md
      - Build an application:
          - guides/writing.md
          - guides/sqlalchemy.md
          - guides/applications.md
          - guides/ownership.md
          - guides/map-store.md
      - Move data:
          - guides/command-line.md
          - guides/sync.md
          - guides/live.md
      - Go faster:
          - guides/slow-queries.md
          - guides/cache.md
          - guides/sharing.md
  - Reference:
      - reference/installation.md
      - reference/api.md
      - reference/connections.md
      - reference/sql.md
      - reference/schemas.md
      - reference/mappings.md
      - reference/writes.md
      - reference/pushdown.md
      - reference/cache.md
      - reference/change-streams.md
      - reference/sync.md
      - reference/files.md
      - reference/bridge.md
      - reference/lease-table.md
      - reference/deployments.md
      - reference/limits.md
      - reference/performance.md
  - Internals:
      - internals/architecture.md
      - internals/stored-formats.md
      - internals/contributing.md
