// What examples/quickstart/Train.cs leaves out. It runs in the quickstart's folder, and takes those
// of the samples for serving and of the decoder.
using System.Runtime.CompilerServices;
using Fatwood;

Tensor x = Tensor.Of(new float[] { 1, 2, 3, 4, 5, 6 }, 2, 3),
       tokens = Tensor.Of(new long[] { 10, 20 }, 2);
float[] tagged = [11, 12, 13, 24, 25, 26];

CheckTensors();
CheckServing();
CheckSessions();
await CheckBatcher();
CheckTraining();
Console.WriteLine("Passed");

InferenceProgram Sample(string name) => InferenceProgram.Load(Path.Combine(args[0], name + ".fw"));

static void Expect(bool holds, [CallerArgumentExpression(nameof(holds))] string text = "") {
  if (!holds) {
    throw new Exception("Not " + text);
  }
}

static T Fails<T>(string text, Action call)
    where T : Exception {
  try {
    call();
  } catch (T error) when (error.Message.Contains(text)) {
    return error;
  }
  throw new Exception("No error with " + text);
}

static Status StatusOf(Task task) =>
    Fails<FatwoodException>("", task.GetAwaiter().GetResult).Status;

static bool Same(Tensor tensor,
                 ReadOnlySpan<float> values) => tensor.AsSpan<float>().SequenceEqual(values);

void CheckTensors() {
  Expect(x.ToString() == "Float32[2, 3]" &&
         Tensor.Copy<Half>([Half.One]).Type == ElementType.Float16);
  Expect(Tensor.Of(new bool[0], 1L << 40, 0).Shape[0] == 1L << 40);
  Fails<ArgumentException>("does not have 3", () => Tensor.Of(new float[3], 2, 2));
  Fails<ArgumentException>("does not have 1", () => Tensor.Of(new float[1], -1, -1));
  Fails<ArgumentException>("does not have 0", () => Tensor.Of(new float[0], 1L << 32, 1L << 32));
  Fails<ArgumentException>("cannot hold", () => Tensor.Of(new decimal[1], 1));
  Fails<InvalidOperationException>("and not Int64", () => x.AsSpan<long>());
}

void CheckServing() {
  var program = InferenceProgram.Load(File.ReadAllBytes(Path.Combine(args[0], "tagged_1.fw")));
  Expect(program.Inputs[1] is { Name : "token", Type : ElementType.Int64, Shape : [-1] });
  Expect(Same(program.Run(new Dictionary<string, Tensor> { ["token"] = tokens, ["x"] = x })["y"],
              tagged));
  Parallel.For(0, 200,
               _ => Expect(Same(program.Run(x, tokens)[0], tagged)));
  Fails<FatwoodException>("must be float32[", () => program.Run(tokens, tokens));
  Expect(Fails<FatwoodException>("gone é", () => Sample("gone é")).Status == Status.CannotAccess);
  Fails<ArgumentException>("character 0", () => Sample("tagged_1.fw\0"));
  program.Dispose();
  program.Dispose();
  Fails<ObjectDisposedException>("", () => program.Run(x, tokens));

  using var centred = Sample("centred");
  Span<float> result = stackalloc float[7];
  Expect(centred.Run<float, float>(x.AsSpan<float>(), [2, 3], result) == 6);
  Expect(result.SequenceEqual([-1.5f, -1.5f, -1.5f, 1.5f, 1.5f, 1.5f, 0]));
  Fails<ArgumentException>("room for 2",
                           () => centred.Run<float, float>(new float[3], [1, 3], new float[2]));
  Fails<ArgumentException>("not Int32",
                           () => centred.Run<float, int>(new float[3], [1, 3], new int[3]));
}

void CheckSessions() {
  static float[] Next(InferenceProgram session) {
    return session.Run(Tensor.Of(new long[] { 5 }, 1, 1))[0].AsSpan<float>().ToArray();
  }
  using var plain = InferenceProgram.Load(Path.Combine(args[1], "decoder.fw"));
  using var session = plain.WithAdapter(Path.Combine(args[1], "adapter"));
  using var entry = session.Entry("decode");
  using var fresh = session.Session();
  session.LoadSession(Path.Combine(args[1], "session"));
  session.SaveSession("séance 模型");
  using var copy = session.Copy();
  float[] resumed = Next(entry);
  Expect(File.Exists("séance 模型") && Next(copy).SequenceEqual(resumed));
  copy.Reset();
  float[] first = Next(copy);
  Expect(Next(fresh).SequenceEqual(first) && !Next(plain).SequenceEqual(first));
  fresh.LoadSession("séance 模型");
  Expect(Next(fresh).SequenceEqual(resumed) && !resumed.SequenceEqual(first));
}

async Task CheckBatcher() {
  using var program = Sample("tagged_1");
  using (var busy = new Batcher(program, new() { MaxDelay = TimeSpan.FromMilliseconds(5) })) {
    var answers = await Task.WhenAll(
        Enumerable.Range(0, 500).Select(i => busy.RunAsync(Tensor.Of(new float[] { i }, 1, 1),
                                                           Tensor.Of(new long[] { i % 100 }, 1))));
    Expect(answers.Select((answer, i) => Same(answer[0], [i + i % 100])).All(isRight => isRight));
    Expect(busy.Statistics is { Answered : 500, Rows : 500, Batches : < 500, P50Ms : > 0 });
    Expect(busy.WhyNotJoined == "" &&
           StatusOf(busy.RunAsync(tokens, tokens)) == Status.InvalidArgument);
  }

  // Its batches never fill, so requests wait until it is disposed.
  var idle = new Batcher(
      program, new() { MaxBatchSize = 100, MaxDelay = TimeSpan.FromHours(1), MaxQueueSize = 2 });
  Expect(StatusOf(idle.RunAsync([x, tokens], TimeSpan.FromMilliseconds(1))) ==
         Status.DeadlinePassed);
  using var source = new CancellationTokenSource();
  Task<Tensor[]> cancelled = idle.RunAsync([x, tokens], null, source.Token),
                 kept = idle.RunAsync(x, tokens);
  Expect(StatusOf(idle.RunAsync(x, tokens)) == Status.QueueFull);
  source.Cancel();
  Fails<OperationCanceledException>("", () => cancelled.GetAwaiter().GetResult());
  using (var second = Sample("tagged_2")) {
    idle.Swap(second);
  }
  idle.Dispose();
  Expect(cancelled.IsCanceled && Same((await kept)[0], [12, 14, 16, 28, 30, 32]));

  using var masked = Sample("masked");
  var padding = new BatcherOptions { MaxBatchSize = 2, MaxDelay = TimeSpan.FromHours(1),
                                     LengthBuckets = [4], Mask = "mask",
                                     PadValues = new Dictionary<string, double> { ["x"] = 7 } };
  using var padded = new Batcher(masked, padding);
  Tensor two = Tensor.Of(new float[] { 1, 1 }, 1, 2),
         three = Tensor.Of(new float[] { 1, 1, 1 }, 1, 3);
  var sums = await Task.WhenAll(padded.RunAsync(two, two), padded.RunAsync(three, three));
  Expect(Same(sums[0][1], [2]) && Same(sums[1][1], [3]) && padded.Statistics.Batches == 1);
}

void CheckTraining() {
  using var state = CheckpointState.Load("checkpoint");
  using var module = new TrainingModule("training_model.fw", state, "eval_model.fw");
  using var optimizer = new Optimizer("optimizer_model.fw", module);
  Expect(module.InputNames() is ["input", "labels"] && module.OutputNames(false).Length == 2);

  // With no weights in the last layer every digit is as likely, and the bias's gradient is known.
  state.SetSeed(1);
  state.SetParameter("3.weight", Tensor.Of(new float[1280], 10, 128));
  state.SetParameter("3.bias", Tensor.Of(new float[10], 10));
  Tensor[] batch = [Tensor.Of(new float[64], 1, 64), Tensor.Of(new long[] { 3 }, 1)];
  Expect(Math.Abs(module.EvalStep(batch)[0].AsSpan<float>()[0] - Math.Log(10)) < 1e-6);
  module.TrainStep(batch);
  Expect(Math.Abs(state.GetGradient("3.bias").AsSpan<float>()[3] + 0.9) < 1e-6);
  optimizer.LearningRate = 0.25;
  optimizer.Step();
  Expect(Math.Abs(state.GetParameter("3.bias").AsSpan<float>()[3] - 0.25) < 1e-4);
  Fails<FatwoodException>("have a loss", () => module.Backward());
  Fails<FatwoodException>("input", () => module.InputGradient("input"));

  using var cosine = LRScheduler.Cosine(optimizer, 0, 2, 0.04);
  cosine.Step();
  Expect(Math.Abs(optimizer.LearningRate - 0.02) < 1e-9);
  using var constant = LRScheduler.Constant(optimizer, 4, 0.04);
  constant.Step();
  Expect(optimizer.LearningRate == 0.01);

  state.SetProperty("score", 0.5);
  state.SetProperty("note", "é🔥");
  state.Save("from_csharp", includeOptimizerState: false);
  using var saved = CheckpointState.Load("from_csharp");
  Expect(saved.GetDouble("score") == 0.5 && saved.GetString("note") == "é🔥");
  Expect(!saved.HasProperty("absent") && saved.ParameterNames.Contains("3.bias"));
}
