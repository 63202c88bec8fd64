import inspect

from inturn.runner.cleanup import lines_of


async def every_shape(step, lock):
    await step()
    try:
        async with lock:
            await step()
        try:
            await step()
        except OSError:
            await step()
        else:
            await step()
        finally:
            await step()  # cleanup
        while await step():
            try:
                await step()
            except* OSError:
                await step()
    except ValueError as error:
        try:
            await step(error)
        finally:
            await step()  # cleanup
    finally:
        for _ in step():  # cleanup
            await step()  # cleanup
        try:
            async with lock:  # cleanup
                await step()  # cleanup
        except OSError:
            await step()  # cleanup
    await step()


def test_finally_blocks_are_found_without_the_source():
    lines, first = inspect.getsourcelines(every_shape)
    assert lines_of(every_shape.__code__).in_finally == {
        first + n for n, line in enumerate(lines) if "# cleanup" in line
    }
