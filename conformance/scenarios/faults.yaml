# Two concurrent users whose threads have the same name, and a follow-up. Stormlab chooses the faults.
tasks:
  - {input: My order arrived broken., user: customer-1, thread: support}
  - {input: I was charged twice., user: customer-2, thread: support, overlap: true}
  - {input: Is there any news?, user: customer-1, thread: support}
promises: [transient-fault-recovery]
