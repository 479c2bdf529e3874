# Goes on top of the manual's values: where the simulated cloud is, and more controllers.
cloud:
  endpoint: http://10.0.0.1:8000
provider:
  env:
    - { name: AWS_EC2_METADATA_SERVICE_ENDPOINT, value: "http://10.0.0.1:8001" }
clusterCidr: 10.244.0.0/16
controllers:
  node-termination: true
  tagging: true
tags:
  team: lab
