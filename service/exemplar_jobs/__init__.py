"""What the API and the workers must agree on.

`contract` is what clients see, `formats` how data is stored, `validation` what a job may ask for,
`store` the state in Redis, and `runtime` the settings, logs and processes.
"""
