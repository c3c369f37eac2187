"""What Stable-Baselines3, its Zoo and CleanRL call our settings."""

# Theirs, and then ours, with any difference in meaning after a comma.
OTHER_NAMES = {
    **dict.fromkeys(("total_timesteps", "n_timesteps", "timesteps"), "steps"),
    **dict.fromkeys(("n_steps", "num_steps"), "rollout_steps"),
    **dict.fromkeys(("n_epochs", "update_epochs"), "epochs"),
    **dict.fromkeys(("clip_range", "clip_coef"), "clip"),
    **dict.fromkeys(("normalize_advantage", "norm_adv"), "normalize_advantages"),
    **dict.fromkeys(("net_arch", "policy_kwargs"), "hidden_sizes"),
    **dict.fromkeys(("norm_obs", "normalize"), "normalize_obs"),
    **dict.fromkeys(("tensorboard_log", "track"), "trackers"),
    "n_envs": "num_envs",
    "batch_size": "minibatch_size",
    "ent_coef": "entropy_coef",
    "vf_coef": "value_coef, at twice Stable-Baselines3's value and the same as CleanRL's",
    "clip_range_vf": "value_clip",
    "clip_vloss": "value_clip, which is the bound itself",
    "anneal_lr": "lr_schedule, which is linear or constant",
    "lr": "learning_rate",
    "activation_fn": "activation",
    "ortho_init": "weight_init, which is orthogonal or pytorch",
    "features_extractor_class": "encoder",
    "optimizer_class": "optimizer",
    "norm_reward": "normalize_reward",
    "clip_obs": "obs_clip",
    "clip_reward": "reward_clip",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
    "save_freq": "checkpoint_every",
    "cuda": "device",
}
_OF_THE_COMMAND = {
    "dry_run": "read the `plan` of a `trueppo.Run`",
    "config": "give the settings as keywords, or a `Config` to `trueppo.Run`",
    "json": "the functions return their results",
}


def advice_on(name: str, as_option: bool = False) -> str | None:
    if "continuous_gae_lambda" in name.replace("-", "_"):
        return "Give gae_lambda, whose value auto is 0.8 for continuous actions."
    if not as_option and name in _OF_THE_COMMAND:
        return f"That is an option of the command. In Python, {_OF_THE_COMMAND[name]}."
    if (known := OTHER_NAMES.get(name.lstrip("-").lower().replace("-", "_"))) is None:
        return None
    ours, comma, difference = known.partition(",")
    ours = f"--{ours.replace('_', '-')}" if as_option else ours
    return f"That is another library's name. Ours is {ours}{comma}{difference}."
