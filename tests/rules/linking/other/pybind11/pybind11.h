#error "A dependency's pybind11 was found before torch's."
