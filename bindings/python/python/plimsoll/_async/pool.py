"""Sandboxes that are launched before they are asked for."""

from .resource import Resource


class AsyncPool(Resource):
    """Keeps sandboxes ready. Each run, snippet or session with the same keywords takes one."""

    @property
    def ready(self) -> int:
        """How many are waiting now."""
        return int(self._target.now("state").value["ready"])

    @property
    def memory(self) -> int:
        """The bytes that they hold."""
        return int(self._target.now("state").value["memory"])

    async def filled(self) -> None:
        """Waits until it is full again."""
        await self._target.call("filled")

    def __repr__(self) -> str:
        return f"<AsyncPool ready={self.ready}>"
