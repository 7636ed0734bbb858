"""Is the policy any good? Its error beside a constant answer's, and with the wrong images or the wrong words."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from adp_ros.bags.calls import Moment
from adp_ros.bags.side_by_side import Policies, play
from adp_ros.control.poses import Array
from adp_ros.evaluation.check.distance import Ruler, gripper_mistakes, linear_mm_s
from adp_ros.evaluation.check.examples import RECORDED, TRAINED, UNKNOWN, Example
from adp_ros.settings import Settings

PASSES = 3  # over the examples, at most
USEFUL_SHARE = 0.8  # of the constant answer's error, which a policy must be under
NOTICED_RISE = 1.1  # of the error, if the policy uses what was shuffled

Quality = dict[str, Any]


def measure_quality(
    policies: Policies,
    settings: Settings,
    ruler: Ruler,
    examples: list[Example],
    known_tasks: list[str],
    on_call: Callable[[], None],
) -> tuple[Quality, Array]:
    """The figures, and the policy's answers. The headline leaves out trained episodes, if there are any others."""

    def answer(moments: list[Moment]) -> Array:
        (answers,) = play(policies, [settings], lambda: moments, on_call)
        return np.array(answers.actions)

    wanted = np.array([example.wanted for example in examples])
    answers = answer([example.moment for example in examples])
    judged = [number for number, example in enumerate(examples) if example.role != TRAINED]
    judged = judged or list(range(len(examples)))
    constant = np.broadcast_to(np.nanmedian(wanted[judged], axis=(0, 1)), wanted.shape)  # the best that there is

    moments = [examples[number].moment for number in judged]
    other_words = _with_other_instructions(moments, known_tasks)
    quality = _errors(ruler, answers[judged], constant[judged], wanted[judged])
    quality["shuffled_images_l1"] = ruler.l1(answer(_with_other_frames(moments)), wanted[judged])
    quality["shuffled_instruction_l1"] = ruler.l1(answer(other_words), wanted[judged]) if other_words else None

    groups: dict[tuple[str, str], list[int]] = {}
    for number, example in enumerate(examples):
        groups.setdefault((example.moment.instruction, example.role), []).append(number)
    quality["tasks"] = []
    for (instruction, role), numbers in groups.items():
        episodes = {examples[number].episode for number in numbers}
        row = {"instruction": instruction, "role": role, "episodes": len(episodes)}
        quality["tasks"].append(row | _errors(ruler, answers[numbers], constant[numbers], wanted[numbers]))
    quality["findings"] = _findings(quality, role=examples[judged[0]].role)
    return quality, answers


def is_useful(quality: Quality) -> bool:
    return bool(quality["l1"] < USEFUL_SHARE * quality["constant_l1"])


def _errors(ruler: Ruler, answers: Array, constant: Array, wanted: Array) -> Quality:
    return {
        "steps": len(wanted),
        "l1": ruler.l1(answers, wanted),
        "constant_l1": ruler.l1(constant, wanted),
        "error_mm_s": linear_mm_s(answers, wanted),
        "constant_error_mm_s": linear_mm_s(constant, wanted),
        "gripper_mistakes": gripper_mistakes(answers, wanted),
        "constant_gripper_mistakes": gripper_mistakes(constant, wanted),
    }


def _with_other_frames(moments: list[Moment]) -> list[Moment]:
    order = np.random.default_rng(0).permutation(len(moments))
    return [replace(moment, frames=moments[other].frames) for moment, other in zip(moments, order, strict=True)]


def _with_other_instructions(moments: list[Moment], known_tasks: list[str]) -> list[Moment]:
    """Empty if only one task is known. Each task gets one other's words, since new words cost a GPU a new graph."""
    tasks = list(dict.fromkeys(task.lower() for task in [*(moment.instruction for moment in moments), *known_tasks]))
    if len(tasks) < 2:
        return []
    next_task = dict(zip(tasks, [*tasks[1:], tasks[0]], strict=True))
    return [replace(moment, instruction=next_task[moment.instruction.lower()]) for moment in moments]


def _findings(quality: Quality, role: str) -> list[str]:
    l1 = quality["l1"]
    verdict = "beats" if is_useful(quality) else "is NOT clearly better than"
    findings = [f"The policy {verdict} a constant answer: its L1 is {l1:.3f}, against {quality['constant_l1']:.3f}."]

    blind_l1 = quality["shuffled_images_l1"]
    verdict = "uses its cameras" if blind_l1 > NOTICED_RISE * l1 else "seems BLIND"
    findings.append(f"It {verdict}: with shuffled images, its L1 is {blind_l1:.3f}.")

    deaf_l1 = quality["shuffled_instruction_l1"]
    if deaf_l1 is None:
        findings.append("Only one task is known, so nothing shows whether it reads the instruction.")
    elif deaf_l1 > NOTICED_RISE * l1:
        findings.append(f"It reads the instruction: with another task's, its L1 is {deaf_l1:.3f}.")
    else:
        findings.append(
            f"It seems DEAF: with another task's instruction, its L1 is {deaf_l1:.3f}. "
            "That does no harm if the scene alone tells the tasks apart."
        )

    caveats = {
        TRAINED: "It was trained on all these episodes, so the figures flatter it. Record a few new ones.",
        UNKNOWN: "The checkpoint does not say what it was trained on. If on these episodes, the figures flatter it.",
        RECORDED: "A bag holds no demonstration, so the errors are against what the run went on to order. "
        "They show whether the policy is steady, but not whether it is right.",
    }
    if role in caveats:
        findings.append(caveats[role])
    return findings
