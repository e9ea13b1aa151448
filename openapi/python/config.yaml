# Settings for openapi-python-client.
project_name_override: exemplar-client
package_name_override: exemplar_client
# Plain strings, such as variant="adaptive", in place of an enum class for each field.
literal_enums: true
docstrings_on_attributes: true
# The generator reads only a few media types; these are bytes to it.
content_type_overrides:
  text/csv: application/octet-stream
  application/vnd.apache.parquet: application/octet-stream
  image/png: application/octet-stream
