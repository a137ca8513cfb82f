"""Object stores and web servers. `store` is the way in; `client`, `web` and `s3` make requests."""


def on_behalf(view, step):  # type: ignore[no-untyped-def]
    from batchfeed.storage.stores import using

    return using(view, step)
