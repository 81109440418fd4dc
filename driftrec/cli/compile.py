from driftrec.cli.options import ConfigOption, SetOption


def compile_kernels(config: ConfigOption = None, assignments: SetOption = None) -> None:
    """Compile and cache the kernels for these settings now, so that no other command waits."""
    from contextlib import closing

    import pyarrow as pa

    from driftrec.loop.prequential import Loop
    from driftrec.loop.warm_up import warm_up
    from driftrec.queries.queries import Queries
    from driftrec.settings import load_settings
    from driftrec.tables.partitioning import homes_of

    settings = load_settings(config, assignments or ())
    warm_up(settings)
    homes_of(pa.array(["user"]), 2)
    with closing(Loop(settings)) as loop:
        Queries(loop).warm_up()
