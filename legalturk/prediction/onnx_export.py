"""Export to ONNX. An export is kept only if it scores about as well as the original model."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import torch

from legalturk.annotations.formats import read_annotations
from legalturk.errors import UserError, get_first_line
from legalturk.outputs import check_new_directory, create_directory
from legalturk.prediction.predictor import Predictor
from legalturk.prediction.runtime import ONNX_FILENAME, is_onnx_export, require_onnx_module
from legalturk.prediction.torch_runtime import load_finetuned_model
from legalturk.run_directory import RunDirectory


def export_onnx(
    model_name: str, output_directory: Path, int8: bool = False, data: str | None = None, tolerance: float = 0.01
) -> dict[str, float]:
    """Export a model, and return the task's primary metric for the original and for the export.

    Both are scored on the annotations in `data`, by default the run's validation set. If the export scores more than
    `tolerance` lower, UserError is raised and `output_directory` is not created.
    """
    require_onnx_module("onnxscript")
    check_new_directory(output_directory)
    if is_onnx_export(model_name):
        raise UserError(f"{model_name} is an export already. Name the run or model that it was made from.")
    model, tokenizer, metadata = load_finetuned_model(model_name)
    task, metric = metadata.task, metadata.task.primary_metric
    annotations = read_annotations(
        data or _find_validation_file(model_name), task.annotation_schema, known_labels=metadata.labels
    )
    examples = list(map(task.normalize_example, annotations.examples))

    def compute_score(name: str | Path) -> float:
        return task.compute_metrics(examples, Predictor(name, fp32=True).predict_examples(examples))[metric]

    with create_directory(output_directory.resolve(), private=False) as staging_directory:
        model.config.update(metadata.to_config())
        model.config.save_pretrained(staging_directory)
        tokenizer.save_pretrained(staging_directory)
        if int8:
            with TemporaryDirectory(dir=staging_directory) as fp32_directory:
                _convert_model(model, Path(fp32_directory, ONNX_FILENAME))
                _quantize_model(Path(fp32_directory, ONNX_FILENAME), staging_directory / ONNX_FILENAME)
        else:
            _convert_model(model, staging_directory / ONNX_FILENAME)
        original_score, onnx_score = compute_score(model_name), compute_score(staging_directory)
        if onnx_score < original_score - tolerance:
            raise UserError(
                f"The export's {task.metric_titles[metric]} is {onnx_score:.4f} and the original's is "
                f"{original_score:.4f}, so it is not kept. {'Omit --int8, or raise' if int8 else 'Raise'} --tolerance."
            )
    return {"examples": len(examples), f"original_{metric}": original_score, f"onnx_{metric}": onnx_score}


def _find_validation_file(model_name: str) -> str:
    directory = Path(model_name).expanduser().resolve()
    for run_path in (directory, directory.parent):
        if (file := RunDirectory(run_path).splits / "validation.jsonl").is_file():
            return str(file)
    raise UserError(
        f"{model_name} is not in a run directory. Name annotated examples to check the export on with --data."
    )


def _convert_model(model: Any, onnx_path: Path) -> None:
    """Write `model` to `onnx_path`, and then free its weights."""
    from onnxscript import ir

    input_ids = torch.full((2, 8), 5)
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    dynamic_shapes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    model.set_attn_implementation("eager")
    try:
        program = torch.onnx.export(
            model, (), kwargs=inputs, dynamic_shapes=dynamic_shapes, output_names=["logits"], dynamo=True, verbose=False
        )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"A {model.config.model_type} model cannot be exported: {get_first_line(error)}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    # Saving to a single file would hold three more copies of the weights in memory. The name of the weights file is
    # unique, so that the graph cannot be loaded with another export's weights.
    ir.save(program.model, onnx_path, external_data=f"weights-{uuid4().hex[:8]}.data")

    # PyTorch's caches reference the traced model, and would keep its weights in memory while the next model loads.
    for initializer in program.model.graph.initializers.values():
        initializer.const_value = None
    for parameter in model.parameters():
        parameter.data = torch.empty(0)


def _quantize_model(input_path: Path, output_path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    # reduce_range uses 7 bits, since CPUs without VNNI saturate with 8.
    quantize_dynamic(input_path, output_path, per_channel=True, reduce_range=True)
