if(NOT WIN32)
  secheap_add_pytest(layers test_layers.py)
  secheap_add_pytest(bench test_bench.py)
endif()
