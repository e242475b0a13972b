"""A training run, from its settings to its last checkpoint and its scores."""

import contextlib
import dataclasses
import json
import logging

from clu import parameter_overview
from etils import epath

from context_jax.config import Config
from context_jax.config.options import CompareConfig
from context_jax.evaluation import report
from context_jax.evaluation.comparison import compare
from context_jax.imaging import images
from context_jax.model import Params
from context_jax.model.network import param_shapes
from context_jax.parallel import hosts, sharding
from context_jax.training import schedule, workdir
from context_jax.training.checkpoint import restore_latest
from context_jax.training.inputs import open_inputs
from context_jax.training.loop import Run, take_steps, train_step_of
from context_jax.training.step import MEMORY_REMEDY, abstract_state, accumulation_steps, init_state
from context_jax.training.validation import Validation, validate
from context_jax.utils.errors import InputError
from context_jax.utils.files import absolute, location, write_file, writing
from context_jax.weights import store

_log = logging.getLogger(__name__)
_START = "start"  # The folder in eval/ for the scores at step 0.


def train(cfg: Config, directory: str) -> bool:
    """Trains in `directory`, going on from its latest checkpoint. False if a signal stopped it."""
    with contextlib.ExitStack() as stack, sharding.explain_out_of_memory(MEMORY_REMEDY):
        with hosts.together():
            run, saved, recipe = prepare(cfg, absolute(directory), stack)
        initial = None
        if saved:
            like = abstract_state(run.cfg, run.mesh)
            state = restore_latest(run.workdir, saved, like, run.cfg.model.outputs, run.guard)
            with hosts.together():
                if recipe:  # The data may have moved, or had no fingerprints until now.
                    run.guard()
                    workdir.record_recipe(run.workdir, recipe)
            _log.info("Resuming %s from step %d.", directory, int(state.step))
        else:
            state = init_state(run.cfg, run.mesh, run.inputs.pretrained)
            run.inputs.pretrained.clear()  # The host's copy is as large as the model.
            initial = _score_start(run, state.params)
        if int(state.step) < run.steps:
            state = take_steps(run, train_step_of(run), state, initial)

        if (step := int(state.step)) < run.steps:
            _log.info("Stopped at step %d. Run the same command to go on.", step)
            return False
        if source := run.inputs.validation:
            validation = validate(run.cfg, run.mesh, run.inputs, state.params, is_whole=True)
            with hosts.together():
                if hosts.index() == 0:
                    run.guard()
                    _report(validation, source.name, location(directory) / "eval")
        else:
            _log.info("Finished; the model is in %s. Set data.validation to score it.", directory)
        return True


def prepare(
    cfg: Config, path: epath.Path, stack: contextlib.ExitStack
) -> tuple[Run, list[int], workdir.Recipe]:
    """The run, the steps that it has saved, and on the first host its recipe.

    The first host alone looks after the workdir.
    """
    mesh, is_first = sharding.make_mesh(cfg.mesh.fsdp), hosts.index() == 0
    accumulation_steps(cfg, mesh)  # Refuses a batch that does not fit the mesh.
    workdir.check_hosts_agree(path, cfg)
    guard = stack.enter_context(workdir.claim(path)) if is_first else workdir.unguarded
    saved = hosts.gather(store.saved_steps(path / "checkpoints") if is_first else [])[0]
    earlier = hosts.gather(workdir.read_recipe(path) if is_first else {})[0]
    inputs = open_inputs(cfg, earlier.get("outputs", ()) if saved else None)
    sizes = {name: len(source) for name, source in inputs.training.items()}
    recipe = workdir.make_recipe(cfg, inputs) if is_first else {}
    guard()
    if is_first and (saved or store.saved_steps(path / "best")):
        workdir.check_recipe(path, earlier, recipe)
    elif is_first:
        workdir.record_recipe(path, recipe)
    # So that the optimizer leaves alone what only erased labels can teach.
    if not any("erased" in source.labels for source in inputs.training.values()):
        cfg = dataclasses.replace(cfg, loss=dataclasses.replace(cfg.loss, erased_weight=0.0))
    # A CPU that runs out of memory gives no error that could suggest this: the run is killed.
    remat = cfg.model.remat or any(
        hosts.gather(sharding.crowds_the_host(abstract_state(cfg, mesh)))
    )
    cfg = dataclasses.replace(cfg, model=dataclasses.replace(inputs.model, remat=remat))
    run = Run(cfg, path, mesh, inputs, schedule.plan(cfg, sizes), guard)
    if is_first:
        _describe(run)
    workdir.check_shared(path)
    return run, saved, recipe


def _describe(run: Run) -> None:
    cfg, mesh, params = run.cfg, run.mesh, param_shapes(run.cfg.model)
    overview = parameter_overview.get_parameter_overview(params, include_stats=False)
    write_file(run.workdir / "parameters.txt", overview + "\n")
    _log.info(
        f"{parameter_overview.count_parameters(params):,.0f} parameters; "
        f"{' + '.join(str(s.steps) for s in run.stages)} steps of {cfg.batch_size} examples; "
        f"{mesh.size} x {mesh.devices.flat[0].device_kind} (data {mesh.shape['data']}, "
        f"fsdp {mesh.shape['fsdp']}); accumulation {accumulation_steps(cfg, mesh)}."
    )


def _score_start(run: Run, params: Params) -> Validation | None:
    """Keeps a fine-tune's scores before its first step, for the last step's to be compared with."""
    folder, validation = run.workdir / "eval" / _START, None
    if run.cfg.init and run.inputs.validation:
        validation = validate(run.cfg, run.mesh, run.inputs, params, is_whole=True)
    with hosts.together():
        if hosts.index() == 0:
            run.guard()
            if validation:
                _write(validation, folder)
                _log.info("At step 0: %s.", _headline(validation.scores))
            elif folder.exists():  # From an attempt with other settings, which saved nothing.
                with writing(folder):
                    folder.rmtree()
    return validation


def _headline(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {scores[name]:.2f}" for name in ("fgiou", "psnr") if name in scores)


def _write(validation: Validation, folder: epath.Path) -> None:
    report.write_per_image(folder, [validation.examples], "honest")
    write_file(folder / "metrics.json", json.dumps(validation.scores, indent=2) + "\n")
    write_file(folder / "examples.png", images.encode(validation.picture, "PNG"))


def _report(validation: Validation, name: str, folder: epath.Path) -> None:
    _write(validation, folder)
    print(f"Scores on {name}, also in {folder / 'metrics.json'}:")
    for score, value in validation.scores.items():
        print(f"  {score:<17}{value:8.3f}")
    print(f"Picture (input | erased | mask): {folder / 'examples.png'}")
    if (start := folder / _START).exists():
        try:
            table = compare(CompareConfig((str(start), str(folder))), folder)
        except InputError as error:  # A resumed run may have another validation set.
            _log.info("The gain since step 0 is not known: %s", str(error).partition(". ")[0])
            with writing(folder):
                (folder / "comparison.json").unlink(missing_ok=True)
        else:
            print(f"\nFrom step 0 (A) to the last step (B): {table}")
