from temporalio.client import Client, WorkflowExecutionStatus


async def test_a_workflow_outlives_a_restart_of_the_test_server(temporal):
    client = await Client.connect(temporal.address)
    await client.start_workflow("nobody-runs-this", id="kept", task_queue="unserved")
    temporal.restart()
    client = await Client.connect(temporal.address)
    assert (await client.get_workflow_handle("kept").describe()).status == WorkflowExecutionStatus.RUNNING
