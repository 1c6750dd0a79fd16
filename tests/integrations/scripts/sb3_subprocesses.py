"""Trains with environments in processes of their own, and sends the signal in `fault` to all of them."""

import json
import os
import signal

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from epochal.integrations.stable_baselines3 import EpochalCallback

SETTINGS = json.loads(os.environ["SETTINGS"])


class Strike(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_start(self):
        at, what = SETTINGS.get("fault", (None, None))
        if self.model.num_timesteps == at and os.environ.get("EPOCHAL_ATTEMPT", "1") == "1":
            assert tracking.run.flush()
            for process in self.training_env.unwrapped.processes:
                os.kill(process.pid, signal.Signals[what])
                process.join()
            os.kill(os.getpid(), signal.Signals[what])


if __name__ == "__main__":
    env = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": SETTINGS["start"]})
    model = PPO("MlpPolicy", VecNormalize(env), n_steps=16, batch_size=32, n_epochs=1, seed=0)
    tracking = EpochalCallback(**{key: SETTINGS[key] for key in ("project", "id", "save_freq") if key in SETTINGS})
    try:
        model.learn(128, [tracking, Strike()])
    finally:
        env.close()
