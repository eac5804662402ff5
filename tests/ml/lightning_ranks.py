"""Run by test_torch.py: python lightning_ranks.py FILES FOLDER. Two ranks train, and note their batches."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

import cubetally

EPOCHS = 3
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Noting(lightning.LightningModule):
    def __init__(self, samples, workers):
        super().__init__()
        self.samples, self.workers, self.seen = samples, workers, []
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def train_dataloader(self):
        return self.samples.loader(
            4, True, num_workers=self.workers, multiprocessing_context="fork" if self.workers else None
        )

    def val_dataloader(self):
        return self.samples.loader(9)

    def training_step(self, batch, _):
        self.seen.append([self.current_epoch, self.predict_step(batch)])
        return self.weight**2

    def validation_step(self, batch, _):
        pass

    def predict_step(self, batch, *_):
        return (batch["tas"][:, 2, 0] / 100).long().tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def work(rank, files, folder):
    os.environ["LOCAL_RANK"] = str(rank)  # as a launcher does
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    # The ranks meet in a file, so that nothing listens beyond the loopback interface.
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    samples = cubetally.Samples.from_files(files)

    def trainer(**options):
        strategy = DDPStrategy(cluster_environment=LightningEnvironment())
        options.setdefault("enable_checkpointing", False)
        return lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=EPOCHS, **QUIET, **options)

    def seen(workers=0, checkpoint=None, **options):
        model = Noting(samples, workers)
        trainer(**options).fit(model, ckpt_path=checkpoint and f"{folder}/{checkpoint}.ckpt")
        return model.seen

    saving = [
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "{epoch}", every_n_epochs=1, save_top_k=-1),
    ]
    runs = {"unbroken": seen(1, callbacks=saving, enable_checkpointing=True)}
    runs["reloaded"] = seen(reload_dataloaders_every_n_epochs=1)
    for checkpoint in ("step=4", "step=6", "epoch=0"):
        runs[checkpoint] = seen(int(checkpoint == "step=4"), checkpoint)
    runs["predicted"] = trainer().predict(Noting(samples, 0), samples.loader(4))
    Path(folder, f"{rank}.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, tuple(sys.argv[1:]), nprocs=2, start_method="fork")
