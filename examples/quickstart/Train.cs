// Trains the quickstart's classifier from C#, and serves it. docs/dotnet.md has the commands.
//
// Each run goes on from the last one's checkpoint, up to the given epoch.
using Fatwood;

const int Epochs = 20, Batch = 32;
int until = args.Length > 0? int.Parse(args[0]) : Epochs;
var rows =
    File.ReadLines("digits.csv").Select(line => line.Split(',').Select(long.Parse).ToArray());
long[][] heldOut = [..rows.Where((_, index) => index % 5 == 0)];
long[][][] batches = [..rows.Where((_, index) => index % 5 > 0).Chunk(Batch)];

bool resumes = File.Exists("saved_from_c");
using var state = CheckpointState.Load(resumes ? "saved_from_c" : "checkpoint");
using var module = new TrainingModule("training_model.fw", state, "eval_model.fw");
using var optimizer = new Optimizer("optimizer_model.fw", module);
using var scheduler = LRScheduler.Linear(optimizer, 0, Epochs* batches.Length, 0.01);

long epoch = resumes ? state.GetLong("epoch") : 0;
Console.WriteLine($"{(resumes ? "Resumed" : "Started")} at epoch {epoch}");
while (epoch < until) {
  foreach (long[][] batch in batches) {
    module.TrainStep(Pixels(batch),
                     Tensor.Of(batch.Select(row => row[64]).ToArray(), batch.Length));
    optimizer.Step();
    scheduler.Step();
    module.LazyResetGrad();
  }
  state.SetProperty("epoch", ++epoch);
  state.Save("saved_from_c", includeOptimizerState: true);
}
module.ExportForInference("digits_from_c.fw");

// Each digit is a request of its own, as on a server.
using var program = InferenceProgram.Load("digits_from_c.fw");
using var batcher = new Batcher(program);
bool[] right = await Task.WhenAll(heldOut.Select(async row => {
  float[] scores = (await batcher.RunAsync(Pixels([row])))[0].AsSpan<float>().ToArray();
  return Array.IndexOf(scores, scores.Max()) == row[64];
}));
double accuracy = 100.0 * right.Count(isRight => isRight) / right.Length;
Console.WriteLine(
    FormattableString.Invariant($"Epoch {epoch}: {accuracy:F1}% of the held-out digits are right"));

static Tensor Pixels(long[][] batch) {
  return Tensor.Of(batch.SelectMany(row => row[..64]).Select(pixel => pixel / 16f).ToArray(),
                   batch.Length, 64);
}
