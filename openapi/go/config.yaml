# Settings for OpenAPI Generator.
generatorName: go
gitHost: exemplar.local
gitUserId: client
gitRepoId: exemplar
globalProperties:
  apiTests: false
additionalProperties:
  packageName: exemplar
  # Otherwise the client refuses an answer to which a later release has added a field.
  disallowAdditionalPropertiesIfNotPresent: false
