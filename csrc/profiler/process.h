// Which process of a job this is.
#pragma once

#include <string>

namespace fatwood::profiler {

// "rank 3" under torchrun, mpirun or srun, and otherwise the program's name.
std::string process_name();

// Replaces {pid} and {rank}. A process with no rank is rank 0.
std::string path_for_process(std::string pattern);

}  // namespace fatwood::profiler
