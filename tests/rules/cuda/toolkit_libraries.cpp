#include <cublas_v2.h>
#include <nccl.h>
#include <nvrtc.h>

// Whether each library that is loaded is the one whose header was compiled against.
extern "C" bool versions_match() {
  int cublas = 0, nccl = 0, major = 0, minor = 0;
  cublasGetProperty(MINOR_VERSION, &cublas);
  ncclGetVersion(&nccl);
  nvrtcVersion(&major, &minor);
  return cublas == CUBLAS_VER_MINOR && nccl == NCCL_VERSION_CODE &&
         major * 1000 + minor * 10 == CUDART_VERSION;
}
