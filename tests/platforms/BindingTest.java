import fatwood.Batcher;
import fatwood.CheckpointState;
import fatwood.ConstantLRScheduler;
import fatwood.CosineLRScheduler;
import fatwood.FatwoodException;
import fatwood.LinearLRScheduler;
import fatwood.Optimizer;
import fatwood.Program;
import fatwood.Tensor;
import fatwood.TrainingModule;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/**
 * In the quickstart's folder, with assertions on: trains as Python did, and checks the errors. It
 * takes the folders of the decoder and of the samples for serving.
 */
final class BindingTest {
  public static void main(String[] arguments) throws IOException {
    System.out.println("Started at epoch 0");
    train();
    serve(Path.of("digits_from_java.fw"));
    decode(Path.of(arguments[0]));
    batch(Path.of(arguments[1]));
  }

  static void fails(Class<?> kind, String text, Runnable call) {
    try {
      call.run();
    } catch (RuntimeException error) {
      assert kind.isInstance(error) && error.getMessage().contains(text) : error;
      return;
    }
    assert false : text;
  }

  static Tensor[] batch(List<String> rows) {
    float[] pixels = new float[rows.size() * 64];
    long[] labels = new long[rows.size()];
    for (int i = 0; i < labels.length; ++i) {
      String[] cells = rows.get(i).split(",");
      for (int j = 0; j < 64; ++j) {
        pixels[i * 64 + j] = Float.parseFloat(cells[j]) / 16;
      }
      labels[i] = Long.parseLong(cells[64]);
    }
    return new Tensor[] {Tensor.of(pixels, labels.length, 64), Tensor.of(labels, labels.length)};
  }

  static void train() throws IOException {
    List<String> all = Files.readAllLines(Path.of("digits.csv"));
    List<String> rows =
        IntStream.range(0, all.size()).filter(i -> i % 5 > 0).mapToObj(all::get).toList();
    int batches = (rows.size() + 31) / 32;
    try (var state = CheckpointState.load(Path.of("checkpoint"));
        var module = new TrainingModule(
            Path.of("training_model.fw"), state, Path.of("eval_model.fw"), "cpu");
        var optimizer = new Optimizer(Path.of("optimizer_model.fw"), module);
        var scheduler = new LinearLRScheduler(optimizer, 0, 20 * batches, 0.01)) {
      assert module.inputNames(true).equals(List.of("input", "labels"));
      assert optimizer.learningRate() == 0.01;
      for (int step = 0; step < 20 * batches; ++step) {
        int first = step % batches * 32;
        module.trainStep(batch(rows.subList(first, Math.min(first + 32, rows.size()))));
        optimizer.step();
        scheduler.step();
        module.lazyResetGrad();
      }
      assert module.evalStep(batch(rows)).getFirst().floats()[0] < 0.1;
      Tensor[] heldOut =
          batch(IntStream.range(0, all.size()).filter(i -> i % 5 == 0).mapToObj(all::get).toList());
      float[] scores = module.evalStep(heldOut).get(1).floats();
      long[] labels = heldOut[1].longs();
      long right =
          IntStream.range(0, labels.length)
              .filter(row
                  -> IntStream.range(0, 10).allMatch(
                      digit -> scores[row * 10 + digit] <= scores[row * 10 + (int) labels[row]]))
              .count();
      System.out.printf(Locale.ROOT, "Epoch 20: %.1f%%%n", 100.0 * right / labels.length);
      module.exportForInference(Path.of("digits_from_java.fw"), "output");
      fails(FatwoodException.class, "have a loss", () -> module.backward());
      try (var cosine = new CosineLRScheduler(optimizer, 0, 30 * batches, 0.04);
          var constant = new ConstantLRScheduler(optimizer, 40 * batches, 0.04)) {
        cosine.step();
        assert Math.abs(optimizer.learningRate() - 0.01) < 1e-9;
        constant.step();
        assert optimizer.learningRate() == 0.02;
      }

      assert state.parameterNames().contains("3.bias") && state.gradient("3.bias").shape()[0] == 10;
      state.setParameter("3.bias", Tensor.of(new float[10], 10));
      state.setProperty("epoch", 20);
      state.setProperty("score", 0.5);
      state.setProperty("note", "é🔥");
      state.save(Path.of("from_java"), true);
    }
    try (var state = CheckpointState.load(Path.of("from_java"))) {
      assert state.getLong("epoch") == 20 && state.getDouble("score") == 0.5;
      assert state.getString("note").equals("é🔥") && !state.hasProperty("absent");
      assert Arrays.equals(state.parameter("3.bias").floats(), new float[10]);
    }
  }

  static float[] next(Program session) {
    return session.run(Tensor.of(new long[] {5}, 1, 1)).getFirst().floats();
  }

  static void decode(Path folder) {
    try (var plain = Program.load(folder.resolve("decoder.fw"));
        var session = plain.withAdapter(folder.resolve("adapter"));
        var entry = session.entry("decode"); var fresh = session.session()) {
      session.loadSession(folder.resolve("session"));
      session.saveSession(Path.of("session"));
      try (var copy = session.copy()) {
        float[] resumed = next(entry);
        assert Arrays.equals(next(copy), resumed) && Arrays.equals(next(copy), next(session));
        copy.reset();
        float[] first = next(copy);
        assert Arrays.equals(next(fresh), first) && !Arrays.equals(next(plain), first);
        fresh.loadSession(Path.of("session"));
        assert Arrays.equals(next(fresh), resumed) && !Arrays.equals(resumed, first);
      }
    }
  }

  static FatwoodException.Status statusOf(CompletableFuture<?> answer) {
    return ((FatwoodException) answer.handle((_, error) -> error).join()).status();
  }

  static void batch(Path folder) {
    Tensor x = Tensor.of(new float[] {1, 2}, 1, 2), token = Tensor.of(new long[] {10}, 1);
    try (var program = Program.load(folder.resolve("tagged_1.fw"));
        var second = Program.load(folder.resolve("tagged_2.fw"));
        var busy = new Batcher(program, new Batcher.Options(32, Duration.ofMillis(5)))) {
      var answers = IntStream.range(0, 500)
                        .parallel()
                        .mapToObj(i
                            -> busy.submit(Tensor.of(new float[] {i}, 1, 1),
                                Tensor.of(new long[] {i % 100}, 1)))
                        .toList();
      assert IntStream.range(0, 500).allMatch(
          i -> answers.get(i).join().getFirst().floats()[0] == i + i % 100);
      Batcher.Statistics counts = busy.statistics();
      assert counts.answered() == 500 && counts.batches() < 500 && counts.p50Ms() > 0 : counts;
      assert busy.whyNotJoined().isEmpty();
      assert statusOf(busy.submit(token, token)) == FatwoodException.Status.INVALID_ARGUMENT;

      // Its batches never fill, so requests wait until it is closed.
      var idle = new Batcher(
          program, new Batcher.Options(100, Duration.ofHours(1), 2, 0, List.of(), null, Map.of()));
      assert statusOf(idle.submit(Duration.ofMillis(1), x, token))
          == FatwoodException.Status.DEADLINE_PASSED;
      var cancelled = idle.submit(x, token);
      var kept = idle.submit(x, token);
      fails(FatwoodException.class, "queue is full", () -> idle.submit(x, token));
      assert cancelled.cancel(false) && idle.statistics().cancelled() == 1;
      idle.swap(second);
      idle.close();
      assert Arrays.equals(kept.join().getFirst().floats(), new float[] {12, 14});
      fails(IllegalStateException.class, "Batcher is closed", () -> idle.submit(x, token));
    }
    var padding =
        new Batcher.Options(2, Duration.ofHours(1), 8, 0, List.of(4L), "mask", Map.of("x", 7.0));
    try (var masked = Program.load(folder.resolve("masked.fw"));
        var padded = new Batcher(masked, padding)) {
      Tensor three = Tensor.of(new float[] {1, 1, 1}, 1, 3);
      var answers = List.of(
          padded.submit(x, Tensor.of(new float[] {1, 1}, 1, 2)), padded.submit(three, three));
      assert answers.get(0).join().get(1).floats()[0] == 3
          && answers.get(1).join().get(1).floats()[0] == 3;
      assert padded.statistics().batches() == 1;
    }
  }

  static void serve(Path path) throws IOException {
    Program program = Program.load(Files.readAllBytes(path), "cpu");
    var port = new Program.Port("input", Tensor.Type.FLOAT32, List.of(-1L, 64L));
    assert program.inputs().equals(List.of(port));
    Tensor zeros = Tensor.of(new float[64], 1, 64);
    float[] expected = program.run(Map.of("input", zeros)).get("output").floats();
    Tensor offHeap = new Tensor(Tensor.Type.FLOAT32, Arena.global().allocate(256, 4), 1, 64);
    assert IntStream.range(0, 200).parallel().allMatch(
        i -> Arrays.equals(program.run(offHeap).getFirst().floats(), expected));

    fails(FatwoodException.class, "must be float32[", () -> program.run(Tensor.of(new long[1], 1)));
    fails(FatwoodException.class, "no input named `x`", () -> program.run(Map.of("x", zeros)));
    fails(FatwoodException.class, "gone.fw", () -> Program.load(Path.of("gone.fw")));
    // That is the CUDA library's answer or the core's. libfatwood.so alone would name a build
    // option.
    fails(FatwoodException.class, "GPU", () -> Program.load(path, "cuda:99"));
    fails(IllegalArgumentException.class, "does not have", () -> Tensor.of(new float[3], 1, 64));
    program.close();
    program.close();
    fails(IllegalStateException.class, "Program is closed", () -> program.run(zeros));
  }
}
