"""The awaited classes. The blocking ones in `_sync` run these same coroutines."""
