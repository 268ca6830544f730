using System.Runtime.InteropServices;

namespace Fatwood;

/// <summary>The C API, as csrc/include/fatwood declares it.</summary>
internal static unsafe class Native {
  private const string Library = "fatwood_core";

  public struct View {
    public void* Data;
    public int Type, Rank;
    public long *Shape, Strides;
    public int OnDevice;
  }

  public struct PortView {
    public byte* Name;
    public int Type, Rank;
    public long* Shape;
    public byte** Sizes;
  }

  public struct PadValue {
    public byte* Input;
    public double Value;
  }

  public struct Options {
    public nint Size;
    public long MaxBatchSize;
    public double MaxDelayMs;
    public long MaxQueueSize, Workers;
    public long* LengthBuckets;
    public nint BucketCount;
    public byte* Mask;
    public PadValue* PadValues;
    public nint PadValueCount;
  }

  public struct Statistics {
    public nint Size;
    public BatcherStatistics Values;
  }

  public static string Text(byte* text) => Marshal.PtrToStringUTF8((nint)text)!;

  public static string[] Texts(byte** texts, nint count) {
    var result = new string[count];
    for (int i = 0; i < count; ++i) {
      result[i] = Text(texts[i]);
    }
    return result;
  }

  /// <summary>On the thread that made the call, since each has its own last error.</summary>
  public static void Check(int status) {
    if (status != 0) {
      throw new FatwoodException((Status)status, Text(fatwood_last_error()));
    }
  }

  [DllImport(Library)]
  public static extern int fatwood_set_threads(int count);
  [DllImport(Library)]
  public static extern byte* fatwood_last_error();
  [DllImport(Library)]
  public static extern int fatwood_program_load(byte* path, byte* device,
                                                out ProgramHandle program);
  [DllImport(Library)]
  public static extern int fatwood_program_load_buffer(byte* data, nint size, byte* device,
                                                       out ProgramHandle program);
  [DllImport(Library)]
  public static extern void fatwood_program_free(nint program);
  [DllImport(Library)]
  public static extern int fatwood_program_session(ProgramHandle program,
                                                   out ProgramHandle session);
  [DllImport(Library)]
  public static extern int fatwood_program_copy(ProgramHandle program, out ProgramHandle session);
  [DllImport(Library)]
  public static extern int fatwood_program_with_adapter(ProgramHandle program, byte* path,
                                                        out ProgramHandle adapted);
  [DllImport(Library)]
  public static extern int fatwood_program_entry(ProgramHandle program, byte* name,
                                                 out ProgramHandle entry);
  [DllImport(Library)]
  public static extern int fatwood_program_save_session(ProgramHandle program, byte* path);
  [DllImport(Library)]
  public static extern int fatwood_program_load_session(ProgramHandle program, byte* path);
  [DllImport(Library)]
  public static extern int fatwood_program_reset(ProgramHandle program);
  [DllImport(Library)]
  public static extern int fatwood_program_inputs(ProgramHandle program, out PortView* ports,
                                                  out nint count);
  [DllImport(Library)]
  public static extern int fatwood_program_outputs(ProgramHandle program, out PortView* ports,
                                                   out nint count);
  [DllImport(Library)]
  public static extern int fatwood_program_run(ProgramHandle program, byte** names, View* inputs,
                                               nint count, out OutputsHandle outputs);
  [DllImport(Library)]
  public static extern int fatwood_outputs_tensors(OutputsHandle outputs, out View* tensors,
                                                   out nint count);
  [DllImport(Library)]
  public static extern void fatwood_outputs_free(nint outputs);
  [DllImport(Library)]
  public static extern int fatwood_batcher_create(ProgramHandle program, Options* options,
                                                  out BatcherHandle batcher);
  [DllImport(Library)]
  public static extern int fatwood_batcher_close(BatcherHandle batcher);
  [DllImport(Library)]
  public static extern void fatwood_batcher_free(nint batcher);
  [DllImport(Library)]
  public static extern int fatwood_batcher_submit(BatcherHandle batcher, byte** names, View* inputs,
                                                  nint count, double timeout,
                                                  out RequestHandle request);
  [DllImport(Library)]
  public static extern int fatwood_batcher_swap(BatcherHandle batcher, ProgramHandle program);
  [DllImport(Library)]
  public static extern int fatwood_batcher_why_not_joined(BatcherHandle batcher, out byte* reason);
  [DllImport(Library)]
  public static extern int fatwood_batcher_get_statistics(BatcherHandle batcher,
                                                          Statistics* statistics);
  [DllImport(Library)]
  public static extern int fatwood_request_wait(RequestHandle request, out OutputsHandle outputs);
  [DllImport(Library)]
  public static extern int fatwood_request_on_done(RequestHandle request,
                                                   delegate* unmanaged<nint, void> callback,
                                                   nint context);
  [DllImport(Library)]
  public static extern int fatwood_request_cancel(RequestHandle request, int* cancelled);
  [DllImport(Library)]
  public static extern void fatwood_request_free(nint request);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_load(byte* path, out CheckpointHandle checkpoint);
  [DllImport(Library)]
  public static extern void fatwood_checkpoint_free(nint checkpoint);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_save(CheckpointHandle checkpoint, byte* path,
                                                   int withOptimizer);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_set_seed(CheckpointHandle checkpoint, long seed);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_parameter_names(CheckpointHandle checkpoint,
                                                              out byte** names, out nint count);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_get_parameter(CheckpointHandle checkpoint, byte* name,
                                                            out View data);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_get_gradient(CheckpointHandle checkpoint, byte* name,
                                                           out View gradient);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_set_parameter(CheckpointHandle checkpoint, byte* name,
                                                            View* data);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_has_property(CheckpointHandle checkpoint, byte* name,
                                                           out int found);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_get_int(CheckpointHandle checkpoint, byte* name,
                                                      out long value);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_get_float(CheckpointHandle checkpoint, byte* name,
                                                        out double value);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_get_string(CheckpointHandle checkpoint, byte* name,
                                                         out byte* value);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_set_int(CheckpointHandle checkpoint, byte* name,
                                                      long value);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_set_float(CheckpointHandle checkpoint, byte* name,
                                                        double value);
  [DllImport(Library)]
  public static extern int fatwood_checkpoint_set_string(CheckpointHandle checkpoint, byte* name,
                                                         byte* value);
  [DllImport(Library)]
  public static extern int fatwood_module_create(byte* train, CheckpointHandle checkpoint,
                                                 byte* eval, byte* device, out ModuleHandle module);
  [DllImport(Library)]
  public static extern void fatwood_module_free(nint module);
  [DllImport(Library)]
  public static extern int fatwood_module_input_names(ModuleHandle module, int training,
                                                      out byte** names, out nint count);
  [DllImport(Library)]
  public static extern int fatwood_module_output_names(ModuleHandle module, int training,
                                                       out byte** names, out nint count);
  [DllImport(Library)]
  public static extern int fatwood_module_train_step(ModuleHandle module, View* inputs,
                                                     nint inputCount, out View* outputs,
                                                     out nint outputCount);
  [DllImport(Library)]
  public static extern int fatwood_module_eval_step(ModuleHandle module, View* inputs,
                                                    nint inputCount, out View* outputs,
                                                    out nint outputCount);
  [DllImport(Library)]
  public static extern int fatwood_module_backward(ModuleHandle module, View* gradients,
                                                   nint count);
  [DllImport(Library)]
  public static extern int fatwood_module_input_gradient(ModuleHandle module, byte* name,
                                                         out View gradient);
  [DllImport(Library)]
  public static extern int fatwood_module_lazy_reset_grad(ModuleHandle module);
  [DllImport(Library)]
  public static extern int fatwood_module_export(ModuleHandle module, byte* path,
                                                 byte** outputNames, nint count);
  [DllImport(Library)]
  public static extern int fatwood_optimizer_create(byte* path, ModuleHandle module,
                                                    out OptimizerHandle optimizer);
  [DllImport(Library)]
  public static extern void fatwood_optimizer_free(nint optimizer);
  [DllImport(Library)]
  public static extern int fatwood_optimizer_step(OptimizerHandle optimizer);
  [DllImport(Library)]
  public static extern int fatwood_optimizer_get_learning_rate(OptimizerHandle optimizer,
                                                               out double rate);
  [DllImport(Library)]
  public static extern int fatwood_optimizer_set_learning_rate(OptimizerHandle optimizer,
                                                               double rate);
  [DllImport(Library)]
  public static extern int fatwood_scheduler_create_linear(OptimizerHandle optimizer, long warmup,
                                                           long total, double rate,
                                                           out SchedulerHandle scheduler);
  [DllImport(Library)]
  public static extern int fatwood_scheduler_create_cosine(OptimizerHandle optimizer, long warmup,
                                                           long total, double rate,
                                                           out SchedulerHandle scheduler);
  [DllImport(Library)]
  public static extern int fatwood_scheduler_create_constant(OptimizerHandle optimizer, long warmup,
                                                             double rate,
                                                             out SchedulerHandle scheduler);
  [DllImport(Library)]
  public static extern void fatwood_scheduler_free(nint scheduler);
  [DllImport(Library)]
  public static extern int fatwood_scheduler_step(SchedulerHandle scheduler);
}
