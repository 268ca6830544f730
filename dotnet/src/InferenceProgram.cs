using System;
using System.Collections.Generic;
using System.Linq;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>An input or an output of a program. A size that varies is -1.</summary>
public sealed record Port(string Name, ElementType Type, IReadOnlyList<long> Shape);

/// <summary>
/// An exported model, or a session of one. Threads may run it at once, and share its weights.
/// </summary>
public sealed unsafe class InferenceProgram : IDisposable {
  internal readonly ProgramHandle Handle;

  private InferenceProgram(int status, ProgramHandle handle) {
    Check(status);
    Handle = handle;
    Check(fatwood_program_inputs(handle, out PortView * ports, out nint count));
    Inputs = PortsOf(ports, count);
    Check(fatwood_program_outputs(handle, out ports, out count));
    Outputs = PortsOf(ports, count);
  }

  /// <summary>What it takes, in order.</summary>
  public IReadOnlyList<Port> Inputs { get; }

  /// <summary>What it gives, in order.</summary>
  public IReadOnlyList<Port> Outputs { get; }

  /// <summary>Loads a file that was exported with <c>portable=True</c>.</summary>
  public static InferenceProgram Load(string path) {
    using var held = new Arguments();
    return new(fatwood_program_load(held.Text(path), null, out var program), program);
  }

  /// <summary>The same from the file's bytes, which are not kept.</summary>
  public static InferenceProgram Load(ReadOnlySpan<byte> file) {
    fixed(byte* bytes = file) {
      return new(fatwood_program_load_buffer(bytes, file.Length, null, out var program), program);
    }
  }

  /// <summary>How many threads share a kernel's work, in the whole process.</summary>
  public static void SetThreads(int count) => Check(fatwood_set_threads(count));

  /// <summary>The same program with buffers of its own, as they were at the load.</summary>
  public InferenceProgram Session() => new(fatwood_program_session(Handle, out var made), made);

  /// <summary>The same, with the buffers as they are now.</summary>
  public InferenceProgram Copy() => new(fatwood_program_copy(Handle, out var made), made);

  /// <summary>A new session with the weights of a checkpoint trained over the same base.</summary>
  public InferenceProgram WithAdapter(string checkpoint) {
    using var held = new Arguments();
    return new(fatwood_program_with_adapter(Handle, held.Text(checkpoint), out var made), made);
  }

  /// <summary>This very session, as it is called through another entry point.</summary>
  public InferenceProgram Entry(string name) {
    using var held = new Arguments();
    return new(fatwood_program_entry(Handle, held.Text(name), out var made), made);
  }

  /// <summary>Gives its buffers the values that they had at the load.</summary>
  public void Reset() => Check(fatwood_program_reset(Handle));

  /// <summary>Writes its buffers to a file. A failure leaves the previous file.</summary>
  public void SaveSession(string path) {
    using var held = new Arguments();
    Check(fatwood_program_save_session(Handle, held.Text(path)));
  }

  /// <summary>Reads them back. A failure leaves them as they were.</summary>
  public void LoadSession(string path) {
    using var held = new Arguments();
    Check(fatwood_program_load_session(Handle, held.Text(path)));
  }

  /// <summary>Runs it on inputs by position.</summary>
  public Tensor[] Run(params ReadOnlySpan<Tensor> inputs) => Run(null, inputs);

  /// <summary>Runs it on inputs by name, and names the results.</summary>
  public Dictionary<string, Tensor> Run(IReadOnlyDictionary<string, Tensor> inputs) {
    Tensor[] results = Run([..inputs.Keys], [..inputs.Values]);
    return Outputs.Zip(results).ToDictionary(pair => pair.First.Name, pair => pair.Second);
  }

  /// <summary>
  /// Runs a program of one input from a span, and writes its first result to another.
  /// </summary>
  /// <returns>How many elements that result has.</returns>
  public int Run<TIn, TOut>(ReadOnlySpan<TIn> input, ReadOnlySpan<long> shape, Span<TOut> result)
      where TIn : unmanaged
      where TOut : unmanaged {
    Tensor.CheckShape(shape, input.Length);
    if (Outputs.Count == 0 || Outputs[0].Type != Tensor.TypeOf<TOut>()) {
      throw new ArgumentException($"The program's first result is not {Tensor.TypeOf<TOut>()}.");
    }
    OutputsHandle outputs;
    fixed(TIn* data = input) {
      fixed(long* sizes = shape) {
        var view = new View { Data = data, Rank = shape.Length, Shape = sizes };
        view.Type = (int)Tensor.TypeOf<TIn>();
        Check(fatwood_program_run(Handle, null, &view, 1, out outputs));
      }
    }
    using (outputs) {
      Check(fatwood_outputs_tensors(outputs, out View * views, out _));
      ReadOnlySpan<TOut> elements = Tensor.ElementsOf<TOut>(views[0]);
      return elements.TryCopyTo(result)
                 ? elements.Length
                 : throw new ArgumentException($"The result has {elements.Length} elements, " +
                                               $"and the span has room for {result.Length}.");
    }
  }

  /// <summary>Frees it, once the calls that are under way have ended.</summary>
  public void Dispose() => Handle.Dispose();

  private Tensor[] Run(string[]? names, ReadOnlySpan<Tensor> inputs) {
    using var held = new Arguments();
    Check(fatwood_program_run(Handle, held.Texts(names), held.Views(inputs), inputs.Length,
                              out var outputs));
    return Tensor.CopiesOf(outputs);
  }

  private static Port[] PortsOf(PortView* views, nint count) {
    var ports = new Port[count];
    for (int i = 0; i < count; ++i) {
      long[] shape = new ReadOnlySpan<long>(views[i].Shape, views[i].Rank).ToArray();
      ports[i] = new Port(Text(views[i].Name), (ElementType)views[i].Type, shape);
    }
    return ports;
  }
}
