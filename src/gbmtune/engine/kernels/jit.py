"""The decorators through which all code is compiled, and the disk cache behind them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite.binding import parse_assembly
from numba import njit, types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# Kernels allocate nothing, so numba's reference counting is off: its atomic counters would make threads queue.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).digest()


class _FolderCache(FunctionCache):
    """numba watches only a function's own file; this cache goes stale when any file of `kernels/` changes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, _DIGEST)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Without first importing all that numba can compile, which no cached kernel needs."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _InnerLibrary(JITCodeLibrary):
    """numba would optimise an inner function and make its machine code, and do both again in every caller above it."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # The only symbol that numba itself looks up is that of the function's environment.
        whole: Any = self._final_module
        symbols = (str(each) for each in whole.global_variables if "NumbaEnv" in each.name)
        self._final_module = parse_assembly("\n".join(symbols))
        super()._finalize_final_module()
        self._final_module = whole


class _InnerCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk, if possible."""
    dispatcher: Any = njit(**_FLAGS)(function)
    with suppress(RuntimeError):  # numba found no writable folder, so each process compiles in memory
        dispatcher._cache = _FolderCache(function)
    return dispatcher


def inner(function: Callable[..., Any], inlined: bool = False) -> Any:
    """Compile a function that only kernels call. It is cached as a part of them."""
    flags: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True, "forceinline": inlined}
    dispatcher: Any = njit(**flags, pipeline_class=_InnerCompiler)(function)
    template = dispatcher.get_call_template  # left alone, numba compiles anew for each constant argument
    dispatcher.get_call_template = lambda args, keywords: template(tuple(map(types.unliteral, args)), keywords)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """As `inner`, for a few lines in a hot loop, which must not cost a call."""
    return inner(function, inlined=True)


def is_cached(dispatcher: Any) -> bool:
    """Whether some compiled form of a kernel is in memory or on disk."""
    cache = dispatcher._cache
    return bool(dispatcher.signatures or (isinstance(cache, _FolderCache) and cache._cache_file._load_index()))
