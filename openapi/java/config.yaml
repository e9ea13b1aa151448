# Settings for OpenAPI Generator.
generatorName: java
# The JDK's own HTTP client, with Jackson.
library: native
# Every Java object has a method `wait` already.
parameterNameMappings:
  wait: waitSeconds
globalProperties:
  apiTests: false
  modelTests: false
additionalProperties:
  groupId: exemplar
  artifactId: exemplar-client
  invokerPackage: exemplar
  apiPackage: exemplar.api
  modelPackage: exemplar.model
  # A builder for each call, so that a new option breaks no program.
  useSingleRequestParameter: true
  # To the service, a null field and an absent one are the same.
  openApiNullable: false
