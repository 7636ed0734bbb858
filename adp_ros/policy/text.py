"""From an instruction to the token ids of OFT's prompt."""

import logging

from tokenizers import Tokenizer, models, pre_tokenizers

from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction
from adp_ros.policy.checkpoint import Checkpoint

SPACE = "▁"  # Llama's lone space, id 29871, which closes every training prompt
UNKNOWN = "<unk>"


def prompt_text(instruction: str) -> str:
    return f"In: What action should the robot take to {instruction.lower()}?\nOut:"


class Text:
    def __init__(self, tokenizer: Tokenizer, bos_id: int, stop_id: int) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        space_id = tokenizer.token_to_id(SPACE)
        if space_id is None:
            raise AdpError(f"tokenizer.json has no '{SPACE}' token. Use the one that was saved with these weights.")
        self.tokenizer = tokenizer
        self.bos_id = bos_id
        self.space_id = space_id
        self.stop_id = stop_id

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> "Text":
        path = checkpoint.path("tokenizer.json")
        config = checkpoint.document("config.json")["text_config"]
        try:
            tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        except Exception as error:  # the library raises nothing narrower
            raise checkpoint.damaged(path.name, error) from error
        return cls(tokenizer, config.get("bos_token_id", 1), config.get("eos_token_id", 2))

    @classmethod
    def of_words(cls, instructions: list[str]) -> "Text":
        """One token for each word of these instructions' prompts, for a model that has no tokenizer yet."""
        splitter = pre_tokenizers.Whitespace()
        words: set[str] = set()
        for instruction in instructions:
            words.update(word for word, _ in splitter.pre_tokenize_str(prompt_text(instruction)))
        vocabulary = {word: i for i, word in enumerate([UNKNOWN, "<s>", "</s>", SPACE, *sorted(words)])}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, UNKNOWN))
        tokenizer.pre_tokenizer = splitter
        return cls(tokenizer, vocabulary["<s>"], vocabulary["</s>"])

    def token_ids(self, instruction: str) -> list[int]:
        """BOS, the prompt, the lone space and the stop token."""
        check_instruction(instruction)
        text = prompt_text(instruction)
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        unknown_id = self.tokenizer.token_to_id(UNKNOWN)
        unknown_words = []
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token_id == unknown_id:
                unknown_words.append(text[start:end])
        if unknown_words:
            logging.getLogger(__name__).warning("This checkpoint does not know the words: %s", ", ".join(unknown_words))
        return [self.bos_id, *encoding.ids, self.space_id, self.stop_id]
