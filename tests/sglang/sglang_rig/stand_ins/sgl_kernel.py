"""SGLang imports its compiled kernels even where PyTorch does their work."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **options):
        raise NotImplementedError(f"sgl_kernel.{name} needs a GPU")

    return missing
