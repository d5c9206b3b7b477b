"""A tiny Transformers model, built from its config."""

import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

DATA = [{"input_ids": torch.arange(4) + index % 5, "labels": index % 2} for index in range(8)]


def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return BertForSequenceClassification(BertConfig(vocab_size=10, **sizes))


def arguments(folder, **options):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}
    return TrainingArguments(str(folder), **quiet | {"max_steps": 4, "per_device_train_batch_size": 2} | options)
