"""Physical against self-similar variables on Burgers data of your own, in about ten seconds.

These steps have mass, so unlike the paper's they tend to a diffusion wave.
"""

import learn
import solvers

spec = solvers.load_spec("bipolar-box", ["initial.heights=[2.0, 0.5]"])
data = solvers.solve(spec)

window = learn.Window(t_max=0.5)
config = learn.ModelConfig(equation="burgers", network="mlp", width=64, depth=4, activation="gelu")
recipe = learn.Recipe(steps=1000, batch_size=1024, learning_rate=1e-3, schedule="cosine")
models = learn.paired_models(config, seed=0)
learn.train(models, learn.Sampler(data, window), recipe, seed=0)

scorer = learn.Scorer(data, window)
predictors = {model.coordinates: model.predict for model in models} | scorer.baselines()
for name, predict in predictors.items():
    print(f"{name:<10} RelMSE at t = {scorer.times[-1]:g}: {scorer.rel_mse(predict)[-1]:.1e}")
