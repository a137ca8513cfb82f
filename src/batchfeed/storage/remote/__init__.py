"""Object stores and web servers. `store` is the way in; `client`, `web` and `s3` make requests."""
